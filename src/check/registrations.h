/* Our own record of what has been registered, for providers that do not tell what a key names. */
#pragma once

#include "check/tracked.h"

/* These take vb_check_lock. Without memory, the region's buffers go unchecked. */
void vb_registration_note(struct vb_tracked *mr, void *address, size_t length, uint64_t iova);
/* After ibv_rereg_mr(), which may have changed the lkey. `address` is NULL if the range stays. */
void vb_registration_change(struct vb_tracked *mr, void *address, size_t length);
void vb_registration_forget(struct vb_tracked *mr);

/* With vb_check_lock. False unless the range is inside a region that has been noted. */
bool vb_registration_find(const struct ibv_context *context, const struct ibv_sge *range,
			  struct vb_key_bytes *bytes);
