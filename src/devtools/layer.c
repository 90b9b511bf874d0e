/*
 * For ThreadSanitizer, posting a request comes before polling its completion, or that of the
 * receive which it filled. Threads that share no QP and no CQ stay unordered, so their races are
 * found.
 *
 * Valgrind cannot see another process write, and would blame us for sending padding. So bytes count
 * as initialised once they are sent or received, or when a peer gets the right to reach them.
 */
#include "devtools/layer.h"

#include "base/lifecycle.h"
#include "devtools/receives.h"
#include "devtools/thread_sanitizer.h"
#include "devtools/valgrind.h"

static const struct vb_ops *below(struct ibv_context *context)
{
	return vb_below(context, VB_LAYER_DEVTOOLS);
}

static const struct vb_object_ops *object_below(struct ibv_context *context, const void *object)
{
	return vb_object_below(context, VB_LAYER_DEVTOOLS, object);
}

/* A QP's sends go by its number, which is all that a completion tells of the sender. */
static void release_sends(const struct ibv_qp *qp)
{
	vb_tsan_release(qp->qp_num);
	vb_tsan_release_object(qp->send_cq);
}

static void define_sges(const struct ibv_sge *sges, size_t count)
{
	for (size_t i = 0; i < count; i++)
		vb_valgrind_define(sges[i].addr, sges[i].length);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	release_sends(qp);
	for (const struct ibv_send_wr *each = wr; each && vb_valgrind_is_present();
	     each = each->next) {
		if (each->opcode == IBV_WR_BIND_MW || each->opcode == IBV_WR_LOCAL_INV)
			continue;
		define_sges(each->sg_list, (size_t)VB_MAX(each->num_sge, 0));
		if (each->opcode == IBV_WR_TSO)
			vb_valgrind_define((uintptr_t)each->tso.hdr, each->tso.hdr_sz);
	}
	return below(qp->context)->post_send(qp, wr, bad_wr);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	release_sends(qp);
	return below(qp->context)->bind_mw(qp, mw, bind);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	release_sends(&qp->qp_base);
	return object_below(qp->qp_base.context, qp)->wr_complete(qp);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	vb_valgrind_define(address, length);
	object_below(qp->qp_base.context, qp)->wr_set_sge(qp, lkey, address, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
	if (vb_valgrind_is_present())
		define_sges(sges, count);
	object_below(qp->qp_base.context, qp)->wr_set_sge_list(qp, count, sges);
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *address, size_t length)
{
	vb_valgrind_define((uintptr_t)address, length);
	object_below(qp->qp_base.context, qp)->wr_set_inline_data(qp, address, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
				    const struct ibv_data_buf *buffers)
{
	for (size_t i = 0; i < count && vb_valgrind_is_present(); i++)
		vb_valgrind_define((uintptr_t)buffers[i].addr, buffers[i].length);
	object_below(qp->qp_base.context, qp)->wr_set_inline_data_list(qp, count, buffers);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	vb_tsan_release_object(qp->recv_cq);
	vb_receives_post(qp, wr);

	int err = below(qp->context)->post_recv(qp, wr, bad_wr);

	if (err)
		vb_receives_withdraw(qp, *bad_wr);
	return err;
}

static void note_shared_receives(const void *queue, const struct ibv_recv_wr *wr)
{
	for (; wr; wr = wr->next)
		vb_receives_post_shared(queue, wr->sg_list, wr->num_sge);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	note_shared_receives(srq, wr);
	return below(srq->context)->post_srq_recv(srq, wr, bad_wr);
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	note_shared_receives(wq, wr);
	return object_below(wq->context, wq)->post_recv(wq, wr, bad_wr);
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op)
{
	for (const struct ibv_ops_wr *each = op; each; each = each->next)
		vb_receives_post_shared(srq, each->tm.add.sg_list,
					each->opcode == IBV_WR_TAG_ADD ? each->tm.add.num_sge : 0);
	return below(srq->context)->post_srq_ops(srq, op, bad_op);
}

static void note_completion(const struct ibv_context *context, const struct ibv_wc *wc)
{
	/* Its slot may hold what valgrind last saw this process write there. */
	vb_valgrind_define((uintptr_t)wc, sizeof(*wc));

	/* A failure has no opcode. Those of tag matching have the bit of a receive. */
	bool failed = wc->status != IBV_WC_SUCCESS, received = wc->opcode & IBV_WC_RECV;

	if (failed || !received)
		vb_tsan_acquire(wc->qp_num);
	if (failed || received)
		vb_receives_complete(context, wc);
	if (!failed && received)
		vb_tsan_acquire(wc->src_qp);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	int taken = below(cq->context)->poll_cq(cq, count, wc);

	for (int i = 0; i < taken; i++)
		note_completion(cq->context, &wc[i]);
	return taken;
}

static int after_step(struct ibv_cq_ex *cq, int err)
{
	if (!err)
		note_completion(cq->context, &(struct ibv_wc){ .wr_id = cq->wr_id,
							       .status = cq->status,
							       .opcode = cq->read_opcode(cq),
							       .byte_len = cq->read_byte_len(cq),
							       .qp_num = cq->read_qp_num(cq),
							       .src_qp = cq->read_src_qp(cq) });
	return err;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return after_step(cq, object_below(cq->context, cq)->start_poll(cq, attr));
}

static int next_poll(struct ibv_cq_ex *cq)
{
	return after_step(cq, object_below(cq->context, cq)->next_poll(cq));
}

static const struct vb_object_ops object_ops = {
	.wr_set_sge = wr_set_sge,
	.wr_set_sge_list = wr_set_sge_list,
	.wr_set_inline_data = wr_set_inline_data,
	.wr_set_inline_data_list = wr_set_inline_data_list,
	.wr_complete = wr_complete,
	.start_poll = start_poll,
	.next_poll = next_poll,
	.post_recv = post_wq_recv,
};

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	vb_tsan_release_object(cq);
	return below(cq->context)->req_notify_cq(cq, solicited_only);
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	int err = below(channel->context)->get_cq_event(channel, cq);

	if (!err)
		vb_tsan_acquire_object(*cq);
	return err;
}

static bool names_an_object(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
	case IBV_EVENT_WQ_FATAL:
		return true;
	default:
		return false;
	}
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	int err = below(context)->get_async_event(context, event);

	if (!err && names_an_object(event->event_type))
		vb_tsan_acquire_object(event->element.qp);
	return err;
}

/* A destruction waits for the object's events to be acknowledged, which releases this key. */
static int after_destroying(uintptr_t mutex, int err)
{
	if (!err)
		vb_tsan_acquire(mutex);
	return err;
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context,
				   const struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq = below(context)->create_cq(context, attr);

	vb_cover_object(context, VB_LAYER_DEVTOOLS, VB_OBJECT_CQ_EX, cq, &object_ops);
	vb_tsan_release_object(cq);
	return cq;
}

static int destroy_cq(struct ibv_cq *cq)
{
	return after_destroying((uintptr_t)&cq->mutex, below(cq->context)->destroy_cq(cq));
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = below(context)->create_qp(context, attr);

	if (!qp)
		return NULL;
	if (attr->qp_type != IBV_QPT_XRC_RECV && !attr->rwq_ind_tbl)
		vb_receives_follow(context, qp, attr->srq);

	struct ibv_qp_ex *extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
					     ? below(context)->qp_to_qp_ex(qp)
					     : NULL;

	vb_cover_object(context, VB_LAYER_DEVTOOLS, VB_OBJECT_QP_EX, extended, &object_ops);
	vb_tsan_release_object(qp);
	return qp;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	/* A move to the error state causes an event, and completions. */
	vb_tsan_release_object(qp);
	vb_tsan_release(qp->qp_num);

	int err = below(qp->context)->modify_qp(qp, attr, mask);

	if (!err && (mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET && qp->recv_cq)
		vb_receives_follow(qp->context, qp, qp->srq);
	return err;
}

static int destroy_qp(struct ibv_qp *qp)
{
	const struct ibv_context *context = qp->context;
	uint32_t qp_num = qp->qp_num;
	int err = after_destroying((uintptr_t)&qp->mutex, below(qp->context)->destroy_qp(qp));

	if (!err)
		vb_receives_forget(context, qp_num);
	return err;
}

static int modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	vb_tsan_release_object(srq);
	return below(srq->context)->modify_srq(srq, attr, mask);
}

static int destroy_srq(struct ibv_srq *srq)
{
	return after_destroying((uintptr_t)&srq->mutex, below(srq->context)->destroy_srq(srq));
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	struct ibv_wq *wq = below(context)->create_wq(context, attr);

	vb_cover_object(context, VB_LAYER_DEVTOOLS, VB_OBJECT_WQ, wq, &object_ops);
	vb_tsan_release_object(wq);
	return wq;
}

static int destroy_wq(struct ibv_wq *wq)
{
	return after_destroying((uintptr_t)&wq->mutex, below(wq->context)->destroy_wq(wq));
}

enum {
	PEER_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
		      IBV_ACCESS_MW_BIND,
	/* Valgrind visits each byte, and an on-demand region may span the address space. */
	LARGEST_ON_DEMAND = 1 << 30
};

/* The requests on a region with an address of its own do not say where its bytes are. */
static void note_region(void *address, size_t length, uint64_t iova, unsigned access)
{
	if (((access & (PEER_ACCESS | IBV_ACCESS_ZERO_BASED)) || iova != (uintptr_t)address) &&
	    (!(access & IBV_ACCESS_ON_DEMAND) || length <= LARGEST_ON_DEMAND))
		vb_valgrind_define((uintptr_t)address, length);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     unsigned access)
{
	struct ibv_mr *mr = below(pd->context)->reg_mr(pd, address, length, iova, access);

	if (mr)
		note_region(address, length, iova, access);
	return mr;
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		    unsigned access)
{
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	void *start = moves ? address : mr->addr;
	size_t size = moves ? length : mr->length;
	int err = below(mr->context)->rereg_mr(mr, flags, pd, address, length, access);

	/* If the rights stay, we do not know them. */
	if (!err)
		note_region(start, size, (uintptr_t)start,
			    flags & IBV_REREG_MR_CHANGE_ACCESS
				    ? access
				    : PEER_ACCESS | IBV_ACCESS_ON_DEMAND);
	return err;
}

int vb_devtools_attach(struct ibv_context *context VB_UNUSED, struct vb_ops *ops)
{
	if (!vb_tsan_is_present() && !vb_valgrind_is_present())
		return 0;
	ops->get_async_event = get_async_event;
	ops->reg_mr = reg_mr;
	ops->rereg_mr = rereg_mr;
	ops->bind_mw = bind_mw;
	ops->get_cq_event = get_cq_event;
	ops->create_cq = create_cq;
	ops->destroy_cq = destroy_cq;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
	ops->modify_srq = modify_srq;
	ops->destroy_srq = destroy_srq;
	ops->post_srq_ops = post_srq_ops;
	ops->post_srq_recv = post_srq_recv;
	ops->create_qp = create_qp;
	ops->modify_qp = modify_qp;
	ops->destroy_qp = destroy_qp;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->create_wq = create_wq;
	ops->destroy_wq = destroy_wq;
	return 0;
}

VB_EARLY_CONSTRUCTOR static void hide_from_thread_sanitizer(void)
{
	vb_tsan_hide_library(VB_TSAN_HIDE_LOCKS);
}
