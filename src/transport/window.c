/* Binds and invalidates memory windows. */
#include "transport/window.h"

enum {
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_REMOTE_READ
};

static struct vb_handle handle_of(enum vb_kind kind, uint32_t key)
{
	return (struct vb_handle){ .kind = kind, .number = vb_key_number(key) };
}

static bool may_invalidate(const struct vb_key_record *window, uint32_t pd, uint32_t qpn)
{
	return window->window_type == IBV_MW_TYPE_2 && window->pd == pd && window->qpn == qpn;
}

/* A peer may be stopped while it uses the window, and this thread has other QPs to serve. */
static enum vb_outcome unbind(const struct vb_arena *arena, struct vb_key_record *window)
{
	if (!vb_key_try_close(window))
		return VB_BUSY;
	vb_key_drop_base(arena, window);
	return VB_DONE;
}

static bool region_allows(const struct vb_key_record *mr, const struct vb_qp_record *qp,
			  const struct vb_send_wqe *wqe)
{
	unsigned needed = vb_window_needs(wqe->bind.access);

	return atomic_load(&mr->key) == wqe->bind.mr_key && mr->pd == qp->pd &&
	       (mr->access & needed) == needed &&
	       vb_key_covers(mr, wqe->bind.address, wqe->bind.length);
}

static bool window_allows(const struct vb_key_record *window, const struct vb_qp_record *qp,
			  const struct vb_send_wqe *wqe)
{
	if (window->pd != qp->pd)
		return false;
	/*
	 * A bind replaces a type 1 window's last, or ends it. Type 2 has to be invalidated first.
	 */
	if (window->window_type == IBV_MW_TYPE_1)
		return !(wqe->bind.access & IBV_ACCESS_ZERO_BASED);
	return !atomic_load(&window->key) && wqe->bind.length;
}

/* A bind that is refused leaves the window as it was. */
static bool region_would_allow(const struct vb_arena *arena, const struct vb_qp_record *qp,
			       const struct vb_send_wqe *wqe)
{
	struct vb_guard *guard = vb_guard_get();
	unsigned depth = vb_guard_depth(guard);
	const struct vb_key_record *mr =
		vb_object_find(guard, arena, handle_of(VB_KIND_MR, wqe->bind.mr_key));
	bool allows = mr && region_allows(mr, qp, wqe);

	vb_guard_drop_to(guard, depth);
	return allows;
}

static enum vb_outcome bind_window(const struct vb_arena *arena, struct vb_key_record *window,
				   const struct vb_qp_record *qp, const struct vb_send_wqe *wqe)
{
	if (!window_allows(window, qp, wqe) ||
	    (wqe->bind.length && !region_would_allow(arena, qp, wqe)))
		return VB_BAD_BIND;

	enum vb_outcome outcome = unbind(arena, window);

	if (outcome || !wqe->bind.length)
		return outcome;

	const struct vb_key_record *mr =
		vb_key_link(arena, &window->base, handle_of(VB_KIND_MR, wqe->bind.mr_key));

	if (!mr || !region_allows(mr, qp, wqe)) {
		vb_key_drop_base(arena, window);
		return VB_BAD_BIND;
	}
	window->access = wqe->bind.access & REMOTE_ACCESS;
	window->qpn = window->window_type == IBV_MW_TYPE_2 ? qp->object.number : 0;
	window->iova = wqe->bind.access & IBV_ACCESS_ZERO_BASED ? 0 : wqe->bind.address;
	window->length = wqe->bind.length;
	window->backing = mr->backing;
	window->memory = mr->memory;
	window->offset = wqe->bind.address - mr->iova + mr->offset;
	atomic_store(&window->key, wqe->bind.key);
	return VB_DONE;
}

static enum vb_outcome invalidate(const struct vb_arena *arena, struct vb_key_record *window,
				  const struct vb_qp_record *qp, uint32_t key)
{
	if (!key || (atomic_load(&window->key) != key && window->closing != key) ||
	    !may_invalidate(window, qp->pd, qp->object.number))
		return VB_BAD_LOCAL_INVALIDATE;
	return unbind(arena, window);
}

enum vb_outcome vb_window_try(struct vb_arena *arena, const struct vb_qp_record *qp,
			      const struct vb_send_wqe *wqe)
{
	bool binds = wqe->opcode == IBV_WR_BIND_MW;
	struct vb_key_record *window;
	int err = vb_key_try_lock(
		arena, handle_of(VB_KIND_MW, binds ? wqe->bind.key : wqe->immediate), &window);

	if (err)
		return err == EAGAIN ? VB_BUSY : binds ? VB_BAD_BIND : VB_BAD_LOCAL_INVALIDATE;

	enum vb_outcome outcome = binds ? bind_window(arena, window, qp, wqe)
					: invalidate(arena, window, qp, wqe->immediate);

	vb_lock_release(&window->lock);
	return outcome;
}

enum vb_outcome vb_window_execute(struct vb_arena *arena, const struct vb_qp_record *qp,
				  const struct vb_send_wqe *wqe)
{
	enum vb_outcome outcome;

	for (unsigned rounds = 0; (outcome = vb_window_try(arena, qp, wqe)) == VB_BUSY;)
		vb_back_off(&rounds);
	return outcome;
}

struct vb_key_record *vb_window_to_invalidate(const struct vb_accessor *who, uint32_t key)
{
	struct vb_key_record *window = vb_key_find(who->guard, who->arena, key);

	return window && may_invalidate(window, who->pd, who->qpn) ? window : NULL;
}

void vb_window_invalidate_remotely(const struct vb_arena *arena, struct vb_key_record *window)
{
	atomic_store(&window->key, 0);
	vb_key_drop_base(arena, window);
}
