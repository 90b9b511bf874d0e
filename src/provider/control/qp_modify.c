/* Changing and querying a QP's state and attributes. */
#include "base/explain.h"
#include "base/portability.h"
#include "link/link.h"
#include "provider/control/ah.h"
#include "provider/control/qp_refusal.h"
#include "provider/control/reachability.h"
#include "provider/control/served.h"
#include "provider/data/progress.h"
#include "provider/device/limits.h"
#include "transport/qp_states.h"
#include "transport/timetable.h"

#define CONTROLLED_QKEY UINT32_C(0x80000000)

#define FIELD(bit, name)                                                                         \
	{                                                                                        \
		bit, offsetof(struct ibv_qp_attr, name), sizeof(((struct ibv_qp_attr *)0)->name) \
	}

static const struct field {
	int bit;
	size_t offset, size;
} fields[] = {
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index),
	FIELD(IBV_QP_PORT, port_num),
	FIELD(IBV_QP_QKEY, qkey),
	FIELD(IBV_QP_AV, ah_attr),
	FIELD(IBV_QP_PATH_MTU, path_mtu),
	FIELD(IBV_QP_TIMEOUT, timeout),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num),
	FIELD(IBV_QP_RQ_PSN, rq_psn),
};

static void store_attributes(const struct vb_arena *arena, struct vb_qp_record *record,
			     const struct ibv_qp_attr *attr, int mask)
{
	for (const struct field *field = fields; field < fields + VB_COUNT(fields); field++) {
		if (mask & field->bit)
			memcpy((char *)&record->attr + field->offset,
			       (const char *)attr + field->offset, field->size);
	}
	if (mask & IBV_QP_PORT)
		vb_qp_set_port(record, vb_port_id(arena, attr->port_num));
	if (mask & IBV_QP_AV)
		record->attr.ah_attr = vb_address_with_gid(&attr->ah_attr);
	/* On RoCE, Linux replaces the program's hop limit with the route's. */
	if ((mask & IBV_QP_AV) && !vb_limits.is_infiniband)
		record->attr.ah_attr.grh.hop_limit = IPDEFTTL;
	if (record->type == IBV_QPT_UD)
		record->attr.path_mtu = vb_active_mtu(&vb_qp_port(record)->key);
	if (mask & IBV_QP_RQ_PSN)
		atomic_store(&record->expected_psn, attr->rq_psn & VB_PSN_MASK);
	if (mask & IBV_QP_SQ_PSN)
		record->sq.next_psn = attr->sq_psn & VB_PSN_MASK;
}

static void reset(struct vb_soft_qp *qp)
{
	struct vb_qp_record *record = qp->requester.qp;

	if (record->on_wire)
		qp->was_on_wire = true;
	vb_qp_empty(qp);
	qp->batch.was_reset = qp->batch.thread != NULL;
	memset(&record->attr, 0, sizeof(record->attr));
	atomic_store(&record->expected_psn, 0);
	atomic_store(&record->established, false);
	record->sq.next_psn = 0;
	qp->reported_last_wqe = qp->owes_drained_event = false;
}

static void enter(struct vb_soft_qp *qp, enum ibv_qp_state from, enum ibv_qp_state to)
{
	struct vb_qp_record *record = qp->requester.qp;
	uint32_t expected = from;

	if (to != IBV_QPS_RESET && to != IBV_QPS_ERR) {
		/* If a peer has just failed the QP, it stays failed. */
		atomic_compare_exchange_strong(&record->state, &expected, to);
		return;
	}
	atomic_store(&record->state, to);
	/* After this no byte lands through the QP. */
	vb_guard_wait(vb_number_name(VB_TABLE_QP, record->object.number));
	if (to == IBV_QPS_RESET)
		reset(qp);
}

static int modify(struct vb_soft_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct vb_qp_record *record = qp->requester.qp;
	enum ibv_qp_state from = vb_qp_state(record);
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;

	if (!vb_qp_may_change(qp->requester.arena, record, from, attr, mask))
		return EINVAL;
	store_attributes(qp->requester.arena, record, attr, mask);
	vb_link_configure(qp->requester.arena, record, mask);
	vb_timetable_configure(&qp->requester);
	if (to != from || to != IBV_QPS_SQD)
		qp->owes_drained_event =
			(mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && attr->en_sqd_async_notify;
	enter(qp, from, to);
	vb_fabric_note_change();
	return 0;
}

/* Before the QP's lock is taken, because a neighbour may need a second to answer. */
static int check_portability(struct vb_soft_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct vb_qp_record *record = qp->requester.qp;
	enum ibv_qp_state from = vb_qp_state(record);
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
	struct vb_qp_change change = vb_qp_change(record->type, from, to);

	if (!verbena_portability_matters() || !change.legal)
		return 0;
	mask &= change.required | change.optional;
	if (from == IBV_QPS_RTS && to == IBV_QPS_SQD)
		return verbena_unportable(EOPNOTSUPP, "a ConnectX cannot move a QP to SQD");
	if ((mask & IBV_QP_QKEY) && (attr->qkey & CONTROLLED_QKEY) &&
	    !verbena_is_capable(CAP_NET_RAW))
		return verbena_unportable(
			EPERM, "qkey %#x has its top bit set, which needs CAP_NET_RAW", attr->qkey);
	return (mask & IBV_QP_AV) && vb_address_is_valid(qp->requester.arena, &attr->ah_attr)
		       ? vb_reachability_check(qp->verbs.context, &attr->ah_attr)
		       : 0;
}

int vb_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);

	if (qp->rss.table)
		return vb_refuse(EOPNOTSUPP, "an RSS QP has no state to change");
	if ((unsigned)mask >= 2 * IBV_QP_DEST_QPN)
		return vb_refuse(EOPNOTSUPP, "attr_mask has IBV_QP_RATE_LIMIT or an unknown bit");

	int err = vb_attach_process() ? check_portability(qp, attr, mask) : errno;

	if (err)
		return err;
	vb_served_look(qp);
	if ((mask & IBV_QP_STATE) &&
	    (attr->qp_state == IBV_QPS_ERR || attr->qp_state == IBV_QPS_RESET))
		vb_progress_let_out(qp);
	if ((mask & IBV_QP_RQ_PSN) && qp->was_on_wire)
		vb_link_drop_stale_packets();
	vb_biased_lock(&qp->requester.lock);
	err = modify(qp, attr, mask & ~vb_qp_ignored_attributes(verbs->qp_type));
	vb_progress_run_and_unlock(qp);
	return err;
}

int vb_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);
	const struct vb_qp_record *record = qp->requester.qp;

	vb_biased_lock(&qp->requester.lock);
	*attr = record->attr;
	attr->qp_state = attr->cur_qp_state = vb_qp_state(record);
	attr->rq_psn = atomic_load(&record->expected_psn);
	attr->sq_psn = record->sq.next_psn;
	attr->sq_draining = attr->qp_state == IBV_QPS_SQD && vb_requester_has_begun(&qp->requester);
	vb_biased_unlock(&qp->requester.lock);
	attr->cap = init->cap = qp->cap;
	init->sq_sig_all = qp->forced_flags != 0;
	return 0;
}
