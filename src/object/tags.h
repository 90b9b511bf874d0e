/*
 * A tag-matching SRQ's posted tags, under its receive queue's lock. Only the owner links and
 * unlinks them. A sender consumes one by changing its state, so its death breaks no list.
 */
#pragma once

#include "object/cq.h"

enum vb_tag_state {
	VB_TAG_FREE,
	VB_TAG_WAITING,
	VB_TAG_CONSUMED,
	VB_TAG_FETCHING, /* a rendezvous; the QP's number is in the upper half */
};

enum {
	VB_TAG_SGES = 1
};

struct vb_tag {
	_Atomic uint64_t state;
	uint64_t order; /* in which tags were posted */
	uint64_t value, mask;
	uint64_t wr_id;
	struct ibv_sge buffer;
	vb_ref next, previous; /* in its chain; `next` also links free tags */
	vb_ref chain;
	vb_ref list;
	vb_ref next_released;
	uint32_t handle;
};

/* Oldest first. */
struct vb_tag_chain {
	vb_ref last;
	vb_ref first_waiting; /* those before it are consumed */
};

/*
 * Tags are hashed by mask and value, so a search costs one look-up for each mask in use. Programs
 * use a few; tags whose masks find no place go in one chain that is searched in full.
 */
enum {
	VB_TAG_MASKS = 8
};

struct vb_tag_list {
	uint32_t capacity;
	uint32_t chain_mask;
	vb_ref tags;
	vb_ref free;
	_Atomic vb_ref released; /* polled, but still in their chains */
	uint32_t reported;	 /* unexpected messages that the program says it has seen */
	uint64_t next_order;
	uint64_t matchable_before; /* later tags wait until the program has caught up */
	struct {
		uint64_t mask;
		uint32_t users;
	} masks[VB_TAG_MASKS];
	struct vb_tag_chain unhashed;
	struct vb_tag_chain chains[];
};

static inline struct vb_tag *vb_tag_at(const struct vb_arena *arena, vb_ref tag)
{
	return vb_arena_at(arena, tag);
}

struct vb_tag_list *vb_tags_create(const struct vb_allocator *allocator, uint32_t capacity);
void vb_tags_destroy(const struct vb_allocator *allocator, struct vb_tag_list *list);

/* Posts a tag, for the caller to give a buffer and a wr_id. NULL if the list is full. */
struct vb_tag *vb_tags_add(struct vb_arena *arena, struct vb_tag_list *list, uint64_t value,
			   uint64_t mask);

/* EINVAL for a handle that was never given out; ENOENT if its tag is consumed or gone. */
int vb_tags_delete(struct vb_arena *arena, struct vb_tag_list *list, uint32_t handle);

/* The oldest tag that a message's matches, or NULL. */
struct vb_tag *vb_tags_match(struct vb_arena *arena, struct vb_tag_list *list, uint64_t value);

/* Frees a consumed tag. For the owner, without the lock. */
void vb_tag_release(struct vb_arena *arena, vb_ref tag);

/* Frees the tags whose rendezvous through a QP will never finish. */
void vb_tags_abandon(struct vb_arena *arena, struct vb_tag_list *list, uint32_t qpn);
