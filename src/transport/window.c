#include "transport/window.h"

enum {
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_REMOTE_READ
};

static struct vb_key_record *acquire(const struct vb_arena *arena, enum vb_kind kind, uint32_t key)
{
	return vb_object_acquire(arena,
				 (struct vb_handle){ .kind = kind, .number = vb_key_number(key) });
}

static bool may_invalidate(const struct vb_key_record *window, uint32_t key, uint32_t pd,
			   uint32_t qpn)
{
	return window->window_type == IBV_MW_TYPE_2 && key && atomic_load(&window->key) == key &&
	       window->pd == pd && window->qpn == qpn;
}

static void unbind(const struct vb_arena *arena, struct vb_key_record *window)
{
	vb_key_close(window);
	vb_key_drop_base(arena, window);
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

static bool bind_window(const struct vb_arena *arena, struct vb_key_record *window,
			const struct vb_qp_record *qp, const struct vb_send_wqe *wqe)
{
	if (!window_allows(window, qp, wqe))
		return false;
	if (!wqe->bind.length) {
		unbind(arena, window);
		return true;
	}

	struct vb_key_record *mr = acquire(arena, VB_KIND_MR, wqe->bind.mr_key);

	if (!mr)
		return false;
	if (!region_allows(mr, qp, wqe)) {
		vb_object_release(&mr->object);
		return false;
	}
	unbind(arena, window);
	window->access = wqe->bind.access & REMOTE_ACCESS;
	window->qpn = window->window_type == IBV_MW_TYPE_2 ? qp->object.number : 0;
	window->iova = wqe->bind.access & IBV_ACCESS_ZERO_BASED ? 0 : wqe->bind.address;
	window->length = wqe->bind.length;
	window->backing = mr->backing;
	window->memory = mr->memory;
	window->offset = wqe->bind.address - mr->iova + mr->offset;
	atomic_store(&window->base, vb_arena_ref(arena, mr));
	atomic_store(&window->key, wqe->bind.key);
	return true;
}

static bool invalidate(const struct vb_arena *arena, struct vb_key_record *window,
		       const struct vb_qp_record *qp, uint32_t key)
{
	if (!may_invalidate(window, key, qp->pd, qp->object.number))
		return false;
	unbind(arena, window);
	return true;
}

enum vb_outcome vb_window_execute(struct vb_arena *arena, const struct vb_qp_record *qp,
				  const struct vb_send_wqe *wqe)
{
	bool binds = wqe->opcode == IBV_WR_BIND_MW;
	enum vb_outcome failure = binds ? VB_BAD_BIND : VB_BAD_LOCAL_INVALIDATE;
	struct vb_key_record *window =
		acquire(arena, VB_KIND_MW, binds ? wqe->bind.key : wqe->immediate);

	if (!window)
		return failure;
	vb_lock_wait(&window->lock);

	bool done = binds ? bind_window(arena, window, qp, wqe)
			  : invalidate(arena, window, qp, wqe->immediate);

	vb_lock_release(&window->lock);
	vb_object_release(&window->object);
	return done ? VB_DONE : failure;
}

struct vb_key_record *vb_window_to_invalidate(const struct vb_accessor *who, uint32_t key)
{
	struct vb_key_record *window = vb_key_find(who->guard, who->arena, key);

	return window && may_invalidate(window, key, who->pd, who->qpn) ? window : NULL;
}

void vb_window_invalidate_remotely(const struct vb_arena *arena, struct vb_key_record *window)
{
	atomic_store(&window->key, 0);
	vb_key_drop_base(arena, window);
}
