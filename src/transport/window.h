/* Binding and invalidating memory windows. */
#pragma once

#include "transport/access.h"

/* Executes a bind or a local invalidation. It waits for the old key's users: hold no guard. */
enum vb_outcome vb_window_execute(struct vb_arena *arena, const struct vb_qp_record *qp,
				  const struct vb_send_wqe *wqe);

/* The same, but VB_BUSY rather than wait for a stopped process that is using the window. */
enum vb_outcome vb_window_try(struct vb_arena *arena, const struct vb_qp_record *qp,
			      const struct vb_send_wqe *wqe);

/* The window that a SEND with invalidate may close, or NULL. */
struct vb_key_record *vb_window_to_invalidate(const struct vb_accessor *who, uint32_t key);

/* It has no users to wait for: the only QP through which it works is the one delivering. */
void vb_window_invalidate_remotely(const struct vb_arena *arena, struct vb_key_record *window);

/* The rights that a region needs for a window with these to be bound to it. */
static inline unsigned vb_window_needs(unsigned access)
{
	bool changes = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);

	return IBV_ACCESS_MW_BIND | (changes ? IBV_ACCESS_LOCAL_WRITE : 0);
}
