/* Adds, matches and deletes the tags of a tag-matching SRQ. */
#include "object/tags.h"

#include <errno.h>

#include "base/random.h"

/* A handle is an index, and above it a count of that tag's uses. */
enum {
	HANDLE_LAP = 1 << 16
};

static uint64_t list_size(uint32_t capacity)
{
	return sizeof(struct vb_tag_list) +
	       2 * sizeof(struct vb_tag_chain) * vb_power_of_two(capacity);
}

struct vb_tag_list *vb_tags_create(const struct vb_allocator *allocator, uint32_t capacity)
{
	struct vb_tag_list *list = vb_heap_alloc(allocator, list_size(capacity));

	if (!list)
		return NULL;

	struct vb_tag *tags = vb_heap_alloc(allocator, capacity * sizeof(*tags));

	if (!tags) {
		vb_heap_free(allocator, list, list_size(capacity));
		return NULL;
	}
	list->capacity = capacity;
	list->chain_mask = 2 * vb_power_of_two(capacity) - 1;
	list->tags = vb_arena_ref(allocator->arena, tags);
	for (uint32_t i = capacity; i--;) {
		tags[i].handle = i;
		tags[i].list = vb_arena_ref(allocator->arena, list);
		tags[i].next = list->free;
		list->free = vb_arena_ref(allocator->arena, &tags[i]);
	}
	return list;
}

void vb_tags_destroy(const struct vb_allocator *allocator, struct vb_tag_list *list)
{
	vb_heap_free(allocator, vb_tag_at(allocator->arena, list->tags),
		     list->capacity * sizeof(struct vb_tag));
	vb_heap_free(allocator, list, list_size(list->capacity));
}

static struct vb_tag_chain *chain_for(struct vb_tag_list *list, uint64_t value, uint64_t mask)
{
	return &list->chains[vb_mix((value & mask) + vb_mix(mask)) & list->chain_mask];
}

/* The place of a mask that is in use, else a free place, else -1. */
static int place_of(const struct vb_tag_list *list, uint64_t mask)
{
	int place = -1;

	for (int i = VB_TAG_MASKS; i--;) {
		if (!list->masks[i].users)
			place = i;
		else if (list->masks[i].mask == mask)
			return i;
	}
	return place;
}

static void remove_tag(struct vb_arena *arena, struct vb_tag_list *list, struct vb_tag *tag)
{
	struct vb_tag_chain *chain = vb_arena_at(arena, tag->chain);
	vb_ref ref = vb_arena_ref(arena, tag);

	if (chain != &list->unhashed)
		list->masks[place_of(list, tag->mask)].users--;
	if (chain->first_waiting == ref)
		chain->first_waiting = tag->next;
	if (tag->previous)
		vb_tag_at(arena, tag->previous)->next = tag->next;
	*(tag->next ? &vb_tag_at(arena, tag->next)->previous : &chain->last) = tag->previous;
	atomic_store_explicit(&tag->state, VB_TAG_FREE, memory_order_relaxed);
	tag->next = list->free;
	list->free = ref;
}

static void remove_released(struct vb_arena *arena, struct vb_tag_list *list)
{
	if (!atomic_load_explicit(&list->released, memory_order_relaxed))
		return;
	for (vb_ref ref = atomic_exchange(&list->released, 0); ref;
	     ref = vb_tag_at(arena, ref)->next_released)
		remove_tag(arena, list, vb_tag_at(arena, ref));
}

struct vb_tag *vb_tags_add(struct vb_arena *arena, struct vb_tag_list *list, uint64_t value,
			   uint64_t mask)
{
	remove_released(arena, list);
	if (!list->free)
		return NULL;

	vb_ref ref = list->free;
	struct vb_tag *tag = vb_tag_at(arena, ref);
	int place = place_of(list, mask);
	struct vb_tag_chain *chain = place < 0 ? &list->unhashed : chain_for(list, value, mask);

	if (place >= 0) {
		list->masks[place].mask = mask;
		list->masks[place].users++;
	}
	list->free = tag->next;
	tag->order = list->next_order++;
	tag->value = value;
	tag->mask = mask;
	tag->handle += HANDLE_LAP;
	tag->chain = vb_arena_ref(arena, chain);
	tag->next = 0;
	tag->previous = chain->last;
	atomic_store_explicit(&tag->state, VB_TAG_WAITING, memory_order_relaxed);
	if (chain->last)
		vb_tag_at(arena, chain->last)->next = ref;
	chain->last = ref;
	if (!chain->first_waiting)
		chain->first_waiting = ref;
	return tag;
}

static bool is_waiting(const struct vb_tag *tag)
{
	return atomic_load_explicit(&tag->state, memory_order_relaxed) == VB_TAG_WAITING;
}

int vb_tags_delete(struct vb_arena *arena, struct vb_tag_list *list, uint32_t handle)
{
	if (handle % HANDLE_LAP >= list->capacity)
		return EINVAL;

	struct vb_tag *tag = vb_tag_at(arena, list->tags) + handle % HANDLE_LAP;

	if (tag->handle != handle || !is_waiting(tag))
		return ENOENT;
	remove_tag(arena, list, tag);
	return 0;
}

/* The chain's oldest match that was posted before `before`. */
static struct vb_tag *search(struct vb_arena *arena, struct vb_tag_chain *chain, uint64_t value,
			     uint64_t before)
{
	while (chain->first_waiting && !is_waiting(vb_tag_at(arena, chain->first_waiting)))
		chain->first_waiting = vb_tag_at(arena, chain->first_waiting)->next;
	for (vb_ref ref = chain->first_waiting; ref; ref = vb_tag_at(arena, ref)->next) {
		struct vb_tag *tag = vb_tag_at(arena, ref);

		if (tag->order >= before)
			break;
		if ((value & tag->mask) == tag->value && is_waiting(tag))
			return tag;
	}
	return NULL;
}

struct vb_tag *vb_tags_match(struct vb_arena *arena, struct vb_tag_list *list, uint64_t value)
{
	struct vb_tag *oldest = search(arena, &list->unhashed, value, list->matchable_before);

	for (int i = 0; i < VB_TAG_MASKS; i++) {
		if (!list->masks[i].users)
			continue;

		struct vb_tag *older =
			search(arena, chain_for(list, value, list->masks[i].mask), value,
			       oldest ? oldest->order : list->matchable_before);

		if (older)
			oldest = older;
	}
	return oldest;
}

void vb_tag_release(struct vb_arena *arena, vb_ref ref)
{
	struct vb_tag *tag = vb_tag_at(arena, ref);
	struct vb_tag_list *list = vb_arena_at(arena, tag->list);
	vb_ref top = atomic_load_explicit(&list->released, memory_order_relaxed);

	do
		tag->next_released = top;
	while (!atomic_compare_exchange_weak(&list->released, &top, ref));
}

void vb_tags_abandon(struct vb_arena *arena, struct vb_tag_list *list, uint32_t qpn)
{
	struct vb_tag *tags = vb_tag_at(arena, list->tags);

	for (uint32_t i = 0; i < list->capacity; i++) {
		if (atomic_load(&tags[i].state) == ((uint64_t)qpn << 32 | VB_TAG_FETCHING))
			remove_tag(arena, list, &tags[i]);
	}
}
