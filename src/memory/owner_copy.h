/*
 * The last way to a region's bytes: where the kernel will not copy for us, as for a process of
 * another user or one that is not dumpable, the owner's service thread does. The bytes pass through
 * a slot in the fabric, and the asker waits for each piece.
 */
#pragma once

#include "memory/reach.h"

/*
 * Returns 0, EFAULT, ESRCH, ENOMEM, or EAGAIN if the owner does not answer. The caller holds the
 * key's guard.
 */
int vb_owner_copy(const struct vb_reach *reach, uint64_t offset, char *bytes, uint32_t length,
		  bool writing);

/* The same for an atomic on a word within the region's shared part. */
int vb_owner_atomic(const struct vb_reach *reach, uint64_t offset, enum vb_atomic_op op,
		    uint64_t operand, uint64_t swap, uint64_t *original);

/* Carries out what has been asked of this process. */
void vb_owner_copy_serve(void);
