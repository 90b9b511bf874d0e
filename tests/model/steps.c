/* The steps that change QPs and post to them. */
#include "model/model.h"

static uint64_t last_wr_id, last_connection;

static struct side *other_side(const struct side *side)
{
	return &sides[side == sides];
}

static int modify(const struct object *qp, struct ibv_qp_attr attr, enum ibv_qp_state state,
		  int mask)
{
	attr.qp_state = state;
	return ibv_modify_qp(real_qp(qp), &attr, IBV_QP_STATE | mask);
}

static void enter(struct object *qp, enum ibv_qp_state state)
{
	assert_int_equal(modify(qp, default_attributes, state, 0), 0);
	if (state == IBV_QPS_ERR)
		predict_failure(qp);
	if (state == IBV_QPS_RESET)
		qp->receive_count = qp->connection = qp->has_request = 0;
	qp->state = state;
}

static void connect_one(struct object *qp, struct object *peer, uint32_t psn)
{
	struct ibv_qp_attr attr = default_attributes;

	qp->access = random_below(8) ? REMOTE_ACCESS : random_next() & REMOTE_ACCESS;
	attr.qp_access_flags = qp->access;
	attr.ah_attr = route_to(local_gid(qp->side->context));
	attr.dest_qp_num = real_qp(peer)->qp_num;
	attr.sq_psn = attr.rq_psn = psn;
	attr.path_mtu = IBV_MTU_1024;
	attr.rnr_retry = 0;
	enter(qp, IBV_QPS_RESET);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		assert_int_equal(modify(qp, attr, state, required_mask(IBV_QPT_RC, state)), 0);
	qp->state = IBV_QPS_RTS;
	qp->peer = peer;
	qp->connection = last_connection;
}

void connect_two_qps(struct side *side)
{
	struct object *qp = pick(side, QP), *peer = pick(other_side(side), QP);
	uint32_t psn = random_next() & 0xffffff;

	if (!qp || !peer || ((is_answered(qp) || is_answered(peer)) && random_below(8)))
		return;
	last_connection++;
	connect_one(qp, peer, psn);
	connect_one(peer, qp, psn);
}

/* Only in SQD can the timeout change. It is long until silence is what we expect. */
static void resume_sending(struct object *qp)
{
	if (qp->has_request && !is_answered(qp)) {
		struct ibv_qp_attr hasty = { .timeout = 1 };

		assert_int_equal(modify(qp, hasty, IBV_QPS_SQD, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT),
				 0);
	}
	enter(qp, IBV_QPS_RTS);
}

/* A repeat of a packet that was not taken may still be on its way, so the peer must not take it. */
static void run_request(struct object *qp)
{
	bool was_answered = is_answered(qp);

	predict_request(qp);
	settle();
	if (was_answered && qp->state == IBV_QPS_ERR)
		enter(qp->peer, IBV_QPS_ERR);
}

/* Without further attributes. */
static bool is_legal(enum ibv_qp_state from, enum ibv_qp_state to)
{
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return to == IBV_QPS_RESET || from != IBV_QPS_RESET;
	return (from == IBV_QPS_RTS || from == IBV_QPS_SQD) &&
	       (to == IBV_QPS_RTS || to == IBV_QPS_SQD);
}

void change_a_state(struct side *side)
{
	struct object *qp = pick(side, QP);
	enum ibv_qp_state to = random_below(2) ? IBV_QPS_RTS : random_below(IBV_QPS_ERR + 1);

	if (!qp)
		return;
	if (!is_legal(qp->state, to)) {
		assert_int_equal(modify(qp, default_attributes, to, 0), EINVAL);
	} else if (to == IBV_QPS_RTS && qp->has_request) {
		resume_sending(qp);
		run_request(qp);
	} else {
		enter(qp, to);
	}
}

/* Mostly within an MR of the PD, and otherwise wrong in one way. */
static struct ibv_sge choose_range(struct side *side, const struct object *pd, uint32_t length)
{
	struct object *mr = pick(side, MR);

	for (int tries = 0; mr && mr->pd != pd && tries < 6; tries++)
		mr = pick(side, MR);
	if (!mr)
		return (struct ibv_sge){ (uintptr_t)side->memory, length, side->stale_key };

	struct ibv_sge range = { mr->start + random_between(0, mr->length - length), length,
				 mr->key };

	switch (random_below(64)) {
	case 0:
		range.lkey = side->stale_key;
		break;
	case 1:
		range.addr = mr->start - 1;
		break;
	case 2:
		range.addr = mr->start + mr->length - length + random_below(2);
		break;
	default:
		break;
	}
	return range;
}

/* Mostly one that works, or else nearly every completion would be a flush. */
static struct object *pick_for_posting(struct side *side)
{
	struct object *qp = pick(side, QP);

	for (int tries = 0; qp && !is_answered(qp) && tries < 3; tries++)
		qp = pick(side, QP);
	return qp && (qp->state != IBV_QPS_ERR || !random_below(8)) ? qp : NULL;
}

void post_a_receive(struct side *side)
{
	struct object *qp = pick_for_posting(side);

	if (!qp)
		return;

	struct object *queue = qp->srq ? qp->srq : qp;
	uint32_t length = random_below(8) ? LONGEST_REQUEST : 1 + random_size(LONGEST_REQUEST);
	struct receive receive = { ++last_wr_id, choose_range(side, queue->pd, length) };
	struct ibv_recv_wr wr = { receive.wr_id, NULL, &receive.sge, 1 }, *bad;
	int error = qp->srq ? ibv_post_srq_recv(queue->real, &wr, &bad)
			    : ibv_post_recv(qp->real, &wr, &bad);

	if (queue == qp && qp->state == IBV_QPS_RESET)
		assert_int_equal(error, EINVAL);
	else
		assert_int_equal(error, queue->receive_count == DEPTH ? ENOMEM : 0);
	if (!error)
		queue->receives[queue->receive_count++] = receive;
	if (qp->state == IBV_QPS_ERR)
		predict_failure(qp);
}

static struct request choose_request(const struct object *qp)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM,
		IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ,
		IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	enum ibv_wr_opcode opcode = opcodes[random_below(COUNT_OF(opcodes))];
	uint32_t length = is_atomic(opcode) ? sizeof(uint64_t) : random_size(LONGEST_REQUEST);
	struct side *far = other_side(qp->side);
	struct ibv_sge remote = choose_range(far, qp->peer ? qp->peer->pd : NULL, length);
	struct request request = { .wr = { .wr_id = ++last_wr_id,
					   .num_sge = length ? 1 : 0,
					   .opcode = opcode,
					   .send_flags = IBV_SEND_SIGNALED,
					   .imm_data = (uint32_t)random_next() },
				   .sge = choose_range(qp->side, qp->pd, length) };
	uint64_t offset = remote.addr - (uintptr_t)far->memory;

	if (is_atomic(opcode)) {
		if (random_below(32))
			remote.addr -= offset % sizeof(uint64_t);
		offset -= offset % sizeof(uint64_t);
		request.wr.wr.atomic.compare_add = random_next();
		request.wr.wr.atomic.swap = random_next();
		if (offset < MEMORY_SIZE && random_below(2))
			memcpy(&request.wr.wr.atomic.compare_add, far->expected_memory + offset,
			       sizeof(uint64_t));
	}
	set_target(&request, remote.addr, remote.lkey);
	return request;
}

void post_a_request(struct side *side)
{
	struct object *qp = pick_for_posting(side);

	/* Silence takes time on the wire. */
	if (!qp || (qp->state >= IBV_QPS_RTS && qp->state != IBV_QPS_ERR && !is_answered(qp) &&
		    random_below(128)))
		return;

	struct request request = choose_request(qp);
	struct ibv_send_wr *bad;
	bool pauses = qp->state == IBV_QPS_RTS && !is_answered(qp);
	int expected = qp->state < IBV_QPS_RTS ? EINVAL : qp->has_request ? ENOMEM : 0;

	if (pauses)
		enter(qp, IBV_QPS_SQD);
	request.wr.sg_list = &request.sge;
	assert_int_equal(ibv_post_send(qp->real, &request.wr, &bad), expected);
	if (expected)
		return;
	qp->request = request;
	qp->has_request = true;
	if (pauses)
		resume_sending(qp);
	if (qp->state == IBV_QPS_ERR)
		predict_failure(qp);
	else if (qp->state == IBV_QPS_RTS)
		run_request(qp);
}
