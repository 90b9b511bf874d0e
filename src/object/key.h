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
	uint32_t pd;	      /* the PD's number */
	uint32_t access;      /* enum ibv_access_flags */
	uint32_t qpn;	      /* if not 0, the only QP through which it works */
	uint64_t iova;	      /* the address that requests use for the first byte */
	uint64_t length;
	enum vb_backing backing;
	vb_ref memory;
	uint64_t offset; /* of the first byte in `memory` */

	/* What it keeps from being destroyed: a window's region, a region's device memory. */
	_Atomic vb_ref base;
	struct vb_lock lock; /* for those who change the record */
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

static inline void vb_key_drop_base(const struct vb_arena *arena, struct vb_key_record *record)
{
	vb_ref base = atomic_exchange(&record->base, 0);

	if (base)
		vb_object_release(vb_arena_at(arena, base));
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

static inline uint32_t vb_key_make(uint32_t number, uint8_t tag)
{
	return (number * VB_KEY_SCRAMBLE ^ vb_fabric->key_secret) << VB_KEY_TAG_BITS | tag;
}

static inline uint32_t vb_key_number(uint32_t key)
{
	return (key >> VB_KEY_TAG_BITS ^ vb_fabric->key_secret) * VB_KEY_UNSCRAMBLE &
	       VB_NUMBER_MASK;
}
