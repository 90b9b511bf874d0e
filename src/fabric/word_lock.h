/*
 * Locks on words of memory, for atomics that the CPU cannot do alone. A lock says which word it is
 * for, so a holder that is stopped holds up no other word. A dead holder's lock is free.
 */
#pragma once

#include "fabric/process.h"

struct vb_word {
	uint64_t address;  /* only its place within a page counts */
	uint64_t identity; /* the same for all who name this word in this way */
	enum vb_word_kind {
		VB_WORD_PRIVATE, /* nobody can name it in another way */
		VB_WORD_IN_FILE, /* `identity` is its place in a file */
		VB_WORD_ALIASED, /* it may be any word of a file, at this place within a page */
	} kind;
};

/* Spins for about as long as a running holder needs, then returns NULL. */
_Atomic uint64_t *vb_word_lock_try(struct vb_word word);

static inline void vb_word_lock_release(_Atomic uint64_t *lock)
{
	atomic_store_explicit(lock, 0, memory_order_release);
}
