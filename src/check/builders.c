/* The ibv_wr_*() calls. Buffers count as posted at ibv_wr_complete(). */
#include "check/fences.h"
#include "check/posting.h"
#include "check/queues.h"
#include "check/refusal.h"

/* NULL if the QP has been destroyed, which ibv_wr_start() and ibv_wr_complete() report. */
static struct vb_queues *queues_of(struct ibv_qp_ex *qp)
{
	const struct vb_tracked *tracked = vb_tracked_find_alive(qp);

	return tracked ? tracked->queues : NULL;
}

static void start(struct ibv_qp_ex *qp)
{
	const struct vb_tracked *tracked = vb_use_seen("ibv_wr_start", qp);

	if (!tracked)
		return;

	struct vb_queues *queues = tracked->queues;

	if (!vb_queues_in_own_batch(queues)) {
		vb_spin_lock(&queues->sends.posting);
		queues->batch = (struct vb_checked_batch){ 0 };
		queues->batch_thread = pthread_self();
	}
	queues->below.builders.wr_start(qp);
}

static void close_batch(struct vb_queues *queues)
{
	queues->batch.latest = NULL;
	queues->sends.staged = 0;
	queues->batch_thread = 0;
	vb_spin_unlock(&queues->sends.posting);
}

static void abandon(struct ibv_qp_ex *qp)
{
	struct vb_queues *queues = queues_of(qp);

	if (!queues || !queues->batch_thread)
		return;
	queues->below.builders.wr_abort(qp);
	close_batch(queues);
}

/* A request is whole only when the next begins, or the batch ends. */
static void finish_latest(struct vb_queues *queues, const char *verb)
{
	if (queues->batch.latest)
		vb_fence_check(queues, verb, queues->batch.latest);
}

static int complete(struct ibv_qp_ex *qp)
{
	static const char verb[] = "ibv_wr_complete";
	struct vb_queues *queues = queues_of(qp);

	if (queues && !queues->batch_thread)
		return vb_check_result(verb, queues->below.builders.wr_complete(qp));
	if (!queues || queues->batch.is_spoiled) {
		abandon(qp);
		return EINVAL;
	}
	finish_latest(queues, verb);
	vb_queues_commit(queues, &queues->sends, verb);

	int err = queues->below.builders.wr_complete(qp);

	vb_queues_confirm(queues, &queues->sends, verb, err ? 0 : queues->batch.count, err);
	close_batch(queues);
	return vb_check_result(verb, err);
}

static struct vb_queues *begin(struct ibv_qp_ex *qp, void *caller, enum vb_posted_action action,
			       uint32_t rkey, uint64_t address)
{
	struct vb_queues *queues = queues_of(qp);

	if (!queues || !queues->batch_thread)
		return NULL;
	finish_latest(queues, "ibv_wr_complete");

	struct vb_posted *posted = vb_ring_stage(&queues->sends, qp->wr_id, caller);

	queues->batch.count++;
	queues->batch.latest = posted;
	if (posted) {
		posted->is_signaled = queues->signals_all || (qp->wr_flags & IBV_SEND_SIGNALED);
		posted->is_fenced = qp->wr_flags & IBV_SEND_FENCE;
		posted->action = (uint8_t)action;
		posted->is_written = action == VB_POSTED_READ || action == VB_POSTED_ATOMIC;
		if (action == VB_POSTED_INVALIDATION)
			posted->invalidated_rkey = rkey;
		else
			posted->remote = (struct ibv_sge){ .addr = address, .lkey = rkey };
	}
	return queues;
}

#define BUILDER(name, action, rkey, address, parameters, arguments)                                \
	static void name parameters                                                                \
	{                                                                                          \
		struct vb_queues *queues =                                                         \
			begin(qp, __builtin_return_address(0), VB_POSTED_##action, rkey, address); \
                                                                                                   \
		if (queues)                                                                        \
			queues->below.builders.name arguments;                                     \
	}

/* clang-format off */
BUILDER(wr_atomic_cmp_swp, ATOMIC, key, at,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at, uint64_t compare, uint64_t swap),
	(qp, key, at, compare, swap))
BUILDER(wr_atomic_fetch_add, ATOMIC, key, at,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at, uint64_t add), (qp, key, at, add))
BUILDER(wr_atomic_write, WRITE, key, at,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at, const void *bytes), (qp, key, at, bytes))
BUILDER(wr_rdma_read, READ, key, at,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at), (qp, key, at))
BUILDER(wr_rdma_write, WRITE, key, at,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at), (qp, key, at))
BUILDER(wr_rdma_write_imm, WRITE, key, at,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at, __be32 data), (qp, key, at, data))
BUILDER(wr_send, OTHER, 0, 0, (struct ibv_qp_ex *qp), (qp))
BUILDER(wr_send_imm, OTHER, 0, 0, (struct ibv_qp_ex *qp, __be32 data), (qp, data))
BUILDER(wr_send_inv, INVALIDATION, key, 0, (struct ibv_qp_ex *qp, uint32_t key), (qp, key))
BUILDER(wr_local_inv, OTHER, 0, 0, (struct ibv_qp_ex *qp, uint32_t key), (qp, key))
BUILDER(wr_send_tso, OTHER, 0, 0,
	(struct ibv_qp_ex *qp, void *header, uint16_t size, uint16_t mss), (qp, header, size, mss))
/* clang-format on */

static void bind_window(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
			const struct ibv_mw_bind_info *info)
{
	static const char verb[] = "ibv_wr_bind_mw";
	struct vb_queues *queues = begin(qp, __builtin_return_address(0), VB_POSTED_OTHER, 0, 0);

	if (queues && vb_may_use(verb, queues->context, mw) &&
	    vb_may_use(verb, queues->context, info->mr))
		queues->below.builders.wr_bind_mw(qp, mw, rkey, info);
	else if (queues)
		queues->batch.is_spoiled = true;
}

static void set_ud_address(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct vb_queues *queues = queues_of(qp);

	if (queues && vb_may_use("ibv_wr_set_ud_addr", queues->context, ah))
		queues->below.builders.wr_set_ud_addr(qp, ah, qpn, qkey);
	else if (queues)
		queues->batch.is_spoiled = true;
}

static struct vb_queues *note_sges(struct ibv_qp_ex *qp, const struct ibv_sge *sges, size_t count)
{
	struct vb_queues *queues = queues_of(qp);

	if (queues && queues->batch.latest)
		vb_ring_set_sges(&queues->sends, queues->batch.latest, sges, count);
	return queues;
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	struct vb_queues *queues = note_sges(qp, &(struct ibv_sge){ address, length, lkey }, 1);

	if (queues)
		queues->below.builders.wr_set_sge(qp, lkey, address, length);
}

static void set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
	struct vb_queues *queues = note_sges(qp, sges, count);

	if (queues)
		queues->below.builders.wr_set_sge_list(qp, count, sges);
}

static void set_inline_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *buffers)
{
	struct vb_queues *queues = queues_of(qp);

	if (!queues)
		return;
	for (size_t i = 0; queues->batch.latest && i < count; i++) {
		queues->batch.latest->remote.length += (uint32_t)buffers[i].length;
		vb_fence_check_inline(queues, "ibv_wr_set_inline_data", queues->batch.latest,
				      (uintptr_t)buffers[i].addr, buffers[i].length);
	}
	queues->below.builders.wr_set_inline_data_list(qp, count, buffers);
}

static void set_inline(struct ibv_qp_ex *qp, void *bytes, size_t length)
{
	set_inline_list(qp, 1, &(struct ibv_data_buf){ bytes, length });
}

static void set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t srqn)
{
	struct vb_queues *queues = queues_of(qp);

	if (queues)
		queues->below.builders.wr_set_xrc_srqn(qp, srqn);
}

void vb_check_wrap_builders(struct vb_tracked *qp, struct ibv_qp_ex *builders)
{
	qp->queues->below.builders = *builders;
	builders->wr_start = start;
	builders->wr_complete = complete;
	builders->wr_abort = abandon;
	builders->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	builders->wr_atomic_fetch_add = wr_atomic_fetch_add;
	builders->wr_atomic_write = wr_atomic_write;
	builders->wr_bind_mw = bind_window;
	builders->wr_local_inv = wr_local_inv;
	builders->wr_rdma_read = wr_rdma_read;
	builders->wr_rdma_write = wr_rdma_write;
	builders->wr_rdma_write_imm = wr_rdma_write_imm;
	builders->wr_send = wr_send;
	builders->wr_send_imm = wr_send_imm;
	builders->wr_send_inv = wr_send_inv;
	builders->wr_send_tso = wr_send_tso;
	builders->wr_set_ud_addr = set_ud_address;
	builders->wr_set_xrc_srqn = set_xrc_srqn;
	builders->wr_set_inline_data = set_inline;
	builders->wr_set_inline_data_list = set_inline_list;
	builders->wr_set_sge = set_sge;
	builders->wr_set_sge_list = set_sge_list;
}
