/* Memory keys and what they open. */
#pragma once

#include "fabric/lock.h"
#include "memory/region.h"
#include "object/object.h"

/* A right that only regions have: to be used as an lkey. */
enum {
	VB_ACCESS_LOCAL = 1 << 30
};

enum vb_backing {
	VB_BACKING_REGION,  /* `memory` is a vb_region */
	VB_BACKING_DEVICE,  /* `memory` is the bytes themselves */
	VB_BACKING_NOTHING, /* the null MR: it reads as zeros and discards writes */
};

/* A region or a window. Nothing but `key` changes while `key` is valid, so readers need no lock. */
struct vb_key_record {
	struct vb_object object;
	_Atomic uint32_t key; /* 0 while it opens nothing */
	_Atomic uint32_t pd;  /* the PD's number */
	uint32_t access;      /* enum ibv_access_flags */
	uint32_t qpn;	      /* if not 0, the only QP through which it works */
	uint64_t iova;	      /* the address that requests use for the first byte */
	uint64_t length;
	enum vb_backing backing;
	vb_ref memory;
	uint64_t offset; /* of the first byte in `memory` */

	/* The number of a window's region, or of a region's device memory. */
	_Atomic uint32_t base;
	_Atomic uint32_t next_pd; /* while a region changes its PD */
	struct vb_lock lock;	  /* for those who make, change or destroy the record */
	uint32_t closing;	  /* the key that vb_key_try_close() has yet to finish with */
	enum ibv_mw_type window_type;
};

/* Device memory. */
struct vb_dm_record {
	struct vb_object object;
	vb_ref bytes;
	uint32_t length;
};

/* Closes the key, and waits until nobody is using it. Hold no guard. */
static inline void vb_key_close(struct vb_key_record *record)
{
	atomic_store(&record->key, 0);
	vb_guard_wait(vb_number_name(VB_TABLE_KEY, record->object.number));
}

/* The same without waiting for a stopped user. If false, try again before changing the record. */
bool vb_key_try_close(struct vb_key_record *record);

/* Takes the lock, which also keeps the record from being destroyed. ENOENT if it has been. */
int vb_key_lock(const struct vb_arena *arena, struct vb_handle handle,
		struct vb_key_record **locked);

/* The same, but EAGAIN rather than wait. */
int vb_key_try_lock(const struct vb_arena *arena, struct vb_handle handle,
		    struct vb_key_record **locked);

/*
 * A record's `pd`, `next_pd` and `base` are links: each keeps an object from being destroyed. This
 * sets one that is 0, under the lock. Returns the object, or NULL if it has been destroyed.
 */
void *vb_key_link(const struct vb_arena *arena, _Atomic uint32_t *link, struct vb_handle target);

/* Lets go of a link's object. `number` is 0, or is taken over from another link. */
void vb_key_relink(const struct vb_arena *arena, _Atomic uint32_t *link, enum vb_kind kind,
		   uint32_t number);

/* Counts up to `most` keys that link to an object, by searching them all. Hold no guard. */
uint32_t vb_keys_depending_on(const struct vb_arena *arena, struct vb_handle target, uint32_t most);

static inline enum vb_kind vb_key_base_kind(const struct vb_key_record *record)
{
	return record->object.kind == VB_KIND_MW ? VB_KIND_MR : VB_KIND_DM;
}

static inline void vb_key_drop_base(const struct vb_arena *arena, struct vb_key_record *record)
{
	vb_key_relink(arena, &record->base, vb_key_base_kind(record), 0);
}

static inline void vb_key_publish(struct vb_key_record *record)
{
	vb_object_publish(&record->object);
	vb_lock_release(&record->lock);
}

/*
 * A key is a scrambled number above an 8-bit tag, so that neighbouring values, and the key of a
 * region that is gone, are very unlikely to open anything.
 */
enum {
	VB_KEY_TAG_BITS = 8,
	VB_KEY_SCRAMBLE = 0x9e3779,
	VB_KEY_UNSCRAMBLE = 0xb382c9
};

_Static_assert(((uint32_t)VB_KEY_SCRAMBLE * VB_KEY_UNSCRAMBLE & VB_NUMBER_MASK) == 1,
	       "the two factors undo each other");

/* Keys are numbered apart from other objects, but in Linux no two objects have the same handle. */
enum {
	VB_KEY_HANDLE_BIT = 1 << VB_NUMBER_BITS
};

static inline uint32_t vb_key_make(uint32_t number, uint8_t tag)
{
	return (number * VB_KEY_SCRAMBLE ^ vb_fabric->key_secret) << VB_KEY_TAG_BITS | tag;
}

static inline uint32_t vb_key_number(uint32_t key)
{
	return (key >> VB_KEY_TAG_BITS ^ vb_fabric->key_secret) * VB_KEY_UNSCRAMBLE &
	       VB_NUMBER_MASK;
}
