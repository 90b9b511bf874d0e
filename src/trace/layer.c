/* Records completions, events, registrations and the life of each QP. */
#include "trace/layer.h"

#include "base/witness.h"
#include "fabric/settings.h"
#include "fabric/stats.h"
#include "trace/posting.h"

static void record_completion(struct ibv_context *context, const struct ibv_wc *wc)
{
	struct vb_trace_event event = vb_trace_event_of(VB_TRACE_COMPLETION, context, wc->qp_num);

	event.wr_id = wc->wr_id;
	event.status = (uint8_t)wc->status;
	/* A failure has no opcode and no length. */
	if (!wc->status) {
		event.code = (uint8_t)wc->opcode;
		event.length = wc->byte_len;
		if (!vb_insight_of(context)->tells_of_requests)
			vb_witness_request();
	}
	vb_trace(&event);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	int taken = vb_trace_below(cq->context)->poll_cq(cq, count, wc);

	for (int i = 0; i < taken; i++)
		record_completion(cq->context, &wc[i]);
	return taken;
}

static int after_step(struct ibv_cq_ex *cq, int err)
{
	if (!err)
		record_completion(cq->context, &(struct ibv_wc){ .wr_id = cq->wr_id,
								 .status = cq->status,
								 .opcode = cq->read_opcode(cq),
								 .byte_len = cq->read_byte_len(cq),
								 .qp_num = cq->read_qp_num(cq) });
	return err;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return after_step(cq,
			  vb_object_below(cq->context, VB_LAYER_TRACE, cq)->start_poll(cq, attr));
}

static int next_poll(struct ibv_cq_ex *cq)
{
	return after_step(cq, vb_object_below(cq->context, VB_LAYER_TRACE, cq)->next_poll(cq));
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context,
				   const struct ibv_cq_init_attr_ex *attr)
{
	static const struct vb_object_ops polling = { .start_poll = start_poll,
						      .next_poll = next_poll };
	struct ibv_cq_ex *cq = vb_trace_below(context)->create_cq(context, attr);

	vb_cover_object(context, VB_LAYER_TRACE, VB_OBJECT_CQ_EX, cq, &polling);
	return cq;
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	int err = vb_trace_below(channel->context)->get_cq_event(channel, cq);

	if (!err)
		vb_trace(&(struct vb_trace_event){ .kind = VB_TRACE_CQ_EVENT });
	return err;
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	int err = vb_trace_below(context)->get_async_event(context, event);

	if (!err)
		vb_trace_text(VB_TRACE_ASYNC_EVENT, "%s", ibv_event_type_str(event->event_type));
	return err;
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = vb_trace_below(context)->create_qp(context, attr);

	if (!qp)
		return NULL;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		vb_trace_cover_builders(context, vb_trace_below(context)->qp_to_qp_ex(qp));

	struct vb_trace_event event = vb_trace_event_of(VB_TRACE_CREATE_QP, context, qp->qp_num);

	event.code = (uint8_t)attr->qp_type;
	vb_trace(&event);
	return qp;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct vb_trace_event event = vb_trace_event_of(VB_TRACE_STATE, qp->context, qp->qp_num);

	/* The change comes before the flushes and arrivals that it causes. */
	event.time = vb_clock_read(CLOCK_MONOTONIC);

	int err = vb_trace_below(qp->context)->modify_qp(qp, attr, mask);

	if (!err && (mask & IBV_QP_STATE)) {
		event.code = (uint8_t)attr->qp_state;
		event.peer = mask & IBV_QP_DEST_QPN ? attr->dest_qp_num : 0;
		vb_trace(&event);
	}
	return err;
}

static int destroy_qp(struct ibv_qp *qp)
{
	const struct vb_trace_event event =
		vb_trace_event_of(VB_TRACE_DESTROY_QP, qp->context, qp->qp_num);
	struct vb_trace_batch *batch = vb_trace_batch_of(qp);
	int err = vb_trace_below(qp->context)->destroy_qp(qp);

	if (!err) {
		vb_trace_batch_free(batch);
		vb_trace(&event);
	}
	return err;
}

static void record_region(enum vb_trace_kind kind, uint32_t key, const void *address, size_t length)
{
	vb_trace(&(struct vb_trace_event){
		.kind = kind, .key = key, .address = (uintptr_t)address, .length = length });
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     unsigned access)
{
	struct ibv_mr *mr = vb_trace_below(pd->context)->reg_mr(pd, address, length, iova, access);

	if (mr)
		record_region(VB_TRACE_REGISTER, mr->lkey, address, length);
	return mr;
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	struct ibv_mr *mr = vb_trace_below(pd->context)->reg_dm_mr(pd, dm, offset, length, access);

	if (mr)
		record_region(VB_TRACE_REGISTER, mr->lkey, NULL, length);
	return mr;
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		    unsigned access)
{
	const struct ibv_mr before = *mr;
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	int err = vb_trace_below(mr->context)->rereg_mr(mr, flags, pd, address, length, access);

	if (!err) {
		record_region(VB_TRACE_DEREGISTER, before.lkey, before.addr, before.length);
		record_region(VB_TRACE_REGISTER, mr->lkey, moves ? address : before.addr,
			      moves ? length : before.length);
	}
	return err;
}

static int dereg_mr(struct ibv_mr *mr)
{
	const struct ibv_mr before = *mr;
	int err = vb_trace_below(mr->context)->dereg_mr(mr);

	if (!err)
		record_region(VB_TRACE_DEREGISTER, before.lkey, before.addr, before.length);
	return err;
}

int vb_trace_attach(struct ibv_context *context, struct vb_ops *ops)
{
	struct vb_error error;

	if (vb_settings_init(&error))
		vb_stats_open_device(context->device->name);
	if (vb_trace_spool ||
	    (vb_witness_is_waiting() && !vb_insight_of(context)->tells_of_requests)) {
		ops->create_cq = create_cq;
		ops->poll_cq = poll_cq;
	}
	if (!vb_trace_spool && (!vb_stats_wanted() || vb_insight_of(context)->tells_of_requests))
		return 0;
	vb_trace_install_posting(ops);
	ops->create_qp = create_qp;
	ops->destroy_qp = destroy_qp;
	if (!vb_trace_spool)
		return 0;
	ops->modify_qp = modify_qp;
	ops->get_cq_event = get_cq_event;
	ops->get_async_event = get_async_event;
	ops->reg_mr = reg_mr;
	ops->reg_dm_mr = reg_dm_mr;
	ops->rereg_mr = rereg_mr;
	ops->dereg_mr = dereg_mr;
	return 0;
}
