/* Builds a context's chain, and remembers the functions that each layer found in each object. */
#include "base/layer.h"

#include <stdlib.h>
#include <string.h>

#include "base/default_ops.h"

/* The tables hold nothing but pointers to functions, so one loop serves for every member. */
typedef void (*any_function)(void);

static any_function load(const void *table, size_t offset)
{
	any_function function;

	memcpy((void *)&function, (const char *)table + offset, sizeof(function));
	return function;
}

static void store(void *table, size_t offset, any_function function)
{
	memcpy((char *)table + offset, (const void *)&function, sizeof(function));
}

int vb_chain_build(struct vb_context *context, struct vb_device *device,
		   vb_layer_attach *const layers[VB_LAYERS])
{
	return vb_chain_build_beside(context, &context->verbs.context, device->provider->insight,
				     vb_device_number(device), layers);
}

int vb_chain_build_beside(struct vb_context *context, struct ibv_context *verbs,
			  const struct vb_insight *insight_or_null, int device_number,
			  vb_layer_attach *const layers[VB_LAYERS])
{
	static const struct vb_insight no_insight;
	struct vb_chain *chain = &context->chain;

	*chain = (struct vb_chain){ .top = vb_default_ops,
				    .insight = insight_or_null ? insight_or_null : &no_insight,
				    .device_number = device_number };
	for (size_t offset = 0; offset < sizeof(chain->top); offset += sizeof(any_function)) {
		if (load(context->ops, offset))
			store(&chain->top, offset, load(context->ops, offset));
	}
	for (int layer = VB_LAYERS - 1; layer >= 0; layer--) {
		struct vb_chain_link *link = &chain->links[layer];

		link->below = chain->top;
		vb_spin_init(&link->lock, VB_RANK_LEAF);

		int err = layers[layer] ? layers[layer](verbs, &chain->top) : 0;

		if (err) {
			link->below.close_context(verbs);
			return err;
		}
	}
	return 0;
}

/* It lasts as long as its context, and serves whichever object is at that address. */
struct unusual_object {
	struct vb_hash_entry by_address;
	struct vb_object_ops below;
};

static struct unusual_object *unusual_object_of(struct vb_hash_entry *entry)
{
	return entry ? vb_container_of(entry, struct unusual_object, by_address) : NULL;
}

static void free_unusual_object(struct vb_hash_entry *entry)
{
	free(unusual_object_of(entry));
}

void vb_chain_close(struct ibv_context *context)
{
	struct vb_chain *chain = &vb_context_of(context)->chain;

	for (int layer = 0; layer < VB_LAYERS; layer++)
		vb_hash_clear(&chain->links[layer].unusual_objects, free_unusual_object);
	chain->top.close_context(context);
}

#define MEMBER(kind, type, name)                                                        \
	{                                                                               \
		kind, offsetof(struct type, name), offsetof(struct vb_object_ops, name) \
	}
#define BUILDER(name) MEMBER(VB_OBJECT_QP_EX, ibv_qp_ex, name)

static const struct member {
	enum vb_object_kind kind;
	size_t in_object, in_ops;
} members[] = {
	BUILDER(wr_atomic_cmp_swp),
	BUILDER(wr_atomic_fetch_add),
	BUILDER(wr_atomic_write),
	BUILDER(wr_rdma_read),
	BUILDER(wr_rdma_write),
	BUILDER(wr_rdma_write_imm),
	BUILDER(wr_send),
	BUILDER(wr_send_imm),
	BUILDER(wr_send_inv),
	BUILDER(wr_send_tso),
	BUILDER(wr_set_sge),
	BUILDER(wr_set_sge_list),
	BUILDER(wr_set_inline_data),
	BUILDER(wr_set_inline_data_list),
	BUILDER(wr_complete),
	BUILDER(wr_abort),
	MEMBER(VB_OBJECT_CQ_EX, ibv_cq_ex, start_poll),
	MEMBER(VB_OBJECT_CQ_EX, ibv_cq_ex, next_poll),
	MEMBER(VB_OBJECT_WQ, ibv_wq, post_recv),
	MEMBER(VB_OBJECT_DM, ibv_dm, memcpy_to_dm),
	MEMBER(VB_OBJECT_DM, ibv_dm, memcpy_from_dm),
};

_Static_assert(VB_COUNT(members) * sizeof(any_function) == sizeof(struct vb_object_ops),
	       "each function of an object is listed");

/* The first function that is seen in a member becomes the usual one, and never changes. */
static bool is_usual(struct vb_object_ops *usual, const struct vb_object_ops *found)
{
	bool same = true;

	for (size_t offset = 0; offset < sizeof(*found); offset += sizeof(any_function)) {
		any_function function = load(found, offset);

		if (function && !load(usual, offset))
			store(usual, offset, function);
		same &= !function || function == load(usual, offset);
	}
	return same;
}

/* With the link's lock. False if there is no memory. */
static bool remember(struct vb_chain_link *link, const void *object,
		     const struct vb_object_ops *found)
{
	struct unusual_object *unusual =
		unusual_object_of(vb_hash_find(&link->unusual_objects, (uintptr_t)object));

	if (is_usual(&link->usual, found) && !unusual)
		return true;
	if (!unusual) {
		unusual = malloc(sizeof(*unusual));
		if (!unusual)
			return false;
		unusual->by_address.key = (uintptr_t)object;
		vb_hash_add(&link->unusual_objects, &unusual->by_address);
		link->has_unusual_objects = true;
	}
	unusual->below = *found;
	return true;
}

void vb_cover_object(struct ibv_context *context, enum vb_layer_place layer,
		     enum vb_object_kind kind, void *object, const struct vb_object_ops *ops)
{
	struct vb_chain_link *link = &vb_context_of(context)->chain.links[layer];
	const struct member *const end = members + VB_COUNT(members);
	struct vb_object_ops found = { 0 };

	if (!object || (kind == VB_OBJECT_CQ_EX && !vb_cq_has_iterator(object)))
		return;
	for (const struct member *each = members; each < end; each++) {
		if (each->kind == kind)
			store(&found, each->in_ops, load(object, each->in_object));
	}
	vb_spin_lock(&link->lock);

	bool is_remembered = remember(link, object, &found);

	vb_spin_unlock(&link->lock);
	for (const struct member *each = members; is_remembered && each < end; each++) {
		if (load(&found, each->in_ops) && load(ops, each->in_ops))
			store(object, each->in_object, load(ops, each->in_ops));
	}
}

const struct vb_object_ops *vb_find_object_below(struct vb_chain_link *link, const void *object)
{
	vb_spin_lock(&link->lock);

	const struct unusual_object *unusual =
		unusual_object_of(vb_hash_find(&link->unusual_objects, (uintptr_t)object));

	vb_spin_unlock(&link->lock);
	return unusual ? &unusual->below : &link->usual;
}
