/* Memory keys and what they open. */
#pragma once

#include "memory/region.h"
#include "object/object.h"

/* Nothing but `key` changes while `key` is valid, so readers need no lock. */
struct vb_key_record {
	struct vb_object object;
	_Atomic uint32_t key; /* 0 while it opens nothing */
	uint32_t pd;	      /* the PD's number */
	uint32_t access;      /* enum ibv_access_flags */
	uint64_t iova;	      /* the address that requests use for the first byte */
	uint64_t length;
};

struct vb_mr_record {
	struct vb_key_record key;
	struct vb_region region;
};

/*
 * A key is a scrambled number above an 8-bit tag, so that neighbouring values, and the key of a
 * region that is gone, are very unlikely to open anything.
 */
enum {
	VB_KEY_TAG_BITS = 8,
	VB_KEY_SCRAMBLE = 0x9e3779,
	VB_KEY_UNSCRAMBLE = 0xb382c9
};
#define VB_NUMBER_MASK ((UINT32_C(1) << VB_NUMBER_BITS) - 1)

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
