/* Our own record of what has been registered, and of the pages that have since been given back. */
#pragma once

#include "check/tracked.h"

/* These take vb_check_lock. Without memory, the region's buffers go unchecked. */
void vb_registration_note(struct vb_tracked *mr, void *address, size_t length, uint64_t iova);
/* After ibv_rereg_mr(), which may have changed the lkey. `address` is NULL if the range stays. */
void vb_registration_change(struct vb_tracked *mr, void *address, size_t length);
void vb_registration_forget(struct vb_tracked *mr);

/* Before the provider is asked to register anything. */
void vb_registration_expect(void);

/* With vb_check_lock. False unless the range is inside a region that has been noted. */
bool vb_registration_find(const struct ibv_context *context, const struct ibv_sge *range,
			  struct vb_key_bytes *bytes);

/* With vb_check_lock. Whether some of these bytes of ours lost their pages while registered. */
bool vb_registration_has_lost(uint32_t key, const struct vb_key_bytes *bytes, size_t length);

/*
 * The rest are for the libc calls that give pages back. They take no lock and keep errno. This one
 * comes before the call, so that a region registered after it is not blamed. 0 if there are none.
 */
VB_EXPORT uint64_t verbena_registration_mark(void);

/* After the call. `is_purge` is for MADV_DONTNEED. Returns whether any region lost pages. */
VB_EXPORT bool verbena_note_lost_pages(uint64_t mark, uintptr_t address, size_t length,
				       bool is_purge);
