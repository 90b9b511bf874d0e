/* Creating QPs, and their state machine. */
#include "verbs/pair.h"

enum {
	BINDING = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	UD_RUNNING = IBV_QP_CUR_STATE | IBV_QP_QKEY,
	UC_RUNNING = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS,
	RC_RUNNING = UC_RUNNING | IBV_QP_MIN_RNR_TIMER,
	UD_KEYS = IBV_QP_PKEY_INDEX | IBV_QP_QKEY,
	UC_KEYS = IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
	RC_DRAINED = UC_KEYS | IBV_QP_PORT | IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC |
		     IBV_QP_MIN_RNR_TIMER,
	NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY,
	/* Whether these are allowed depends on a capability. */
	MIGRATION = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
};

/* Besides these, any state may go to RESET, and any but RESET to ERR. */
static const struct edge {
	enum ibv_qp_state from, to;
	int optional[3]; /* RC, UC, UD */
} edges[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, { 0, 0, 0 } },
	{ IBV_QPS_INIT, IBV_QPS_INIT, { BINDING | UC_KEYS, BINDING | UC_KEYS, BINDING | UD_KEYS } },
	{ IBV_QPS_INIT, IBV_QPS_RTR, { UC_KEYS, UC_KEYS, UD_KEYS } },
	{ IBV_QPS_RTR, IBV_QPS_RTS, { RC_RUNNING, UC_RUNNING, UD_RUNNING } },
	{ IBV_QPS_RTS, IBV_QPS_RTS, { RC_RUNNING, UC_RUNNING, UD_RUNNING } },
	{ IBV_QPS_RTS, IBV_QPS_SQD, { NOTIFY, NOTIFY, NOTIFY } },
	{ IBV_QPS_SQD, IBV_QPS_RTS, { RC_RUNNING, UC_RUNNING, UD_RUNNING } },
	{ IBV_QPS_SQD, IBV_QPS_SQD, { RC_DRAINED, UC_KEYS | IBV_QP_AV, UD_KEYS } },
	{ IBV_QPS_SQE, IBV_QPS_RTS, { 0, UC_RUNNING, UD_RUNNING } },
};

static struct endpoint *self_aimed(enum ibv_qp_type type)
{
	struct endpoint *endpoint = ENDPOINT(.type = type);

	aim_at(endpoint, endpoint_address(endpoint));
	return endpoint;
}

static bool can_enter(enum ibv_qp_type type, enum ibv_qp_state state)
{
	return type != IBV_QPT_RC || state != IBV_QPS_SQE;
}

static void enter(struct endpoint *endpoint, enum ibv_qp_state state)
{
	move_to(endpoint, IBV_QPS_RESET);
	if (state >= IBV_QPS_RTS)
		move_to(endpoint, IBV_QPS_RTS);
	if (state == IBV_QPS_SQE)
		fail_a_send(endpoint);
	else
		move_to(endpoint, state);
	expect_state(endpoint, state);
	endpoint->attr.cur_qp_state = state;
}

static int needed(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to)
{
	return to == from + 1 ? required_mask(type, to) : IBV_QP_STATE;
}

static bool is_legal(enum ibv_qp_state from, enum ibv_qp_state to)
{
	for (size_t i = 0; i < COUNT_OF(edges); i++)
		if (edges[i].from == from && edges[i].to == to)
			return true;
	return to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
}

static void expect_same_attributes(const struct ibv_qp_attr *one, const struct ibv_qp_attr *other)
{
	assert_int_equal(one->path_mtu, other->path_mtu);
	assert_int_equal(one->rq_psn, other->rq_psn);
	assert_int_equal(one->sq_psn, other->sq_psn);
	assert_int_equal(one->dest_qp_num, other->dest_qp_num);
	assert_int_equal(one->qp_access_flags, other->qp_access_flags);
	assert_int_equal(one->pkey_index, other->pkey_index);
	assert_int_equal(one->port_num, other->port_num);
	assert_int_equal(one->max_rd_atomic, other->max_rd_atomic);
	assert_int_equal(one->max_dest_rd_atomic, other->max_dest_rd_atomic);
	assert_int_equal(one->min_rnr_timer, other->min_rnr_timer);
	assert_int_equal(one->timeout, other->timeout);
	assert_int_equal(one->retry_cnt, other->retry_cnt);
	assert_int_equal(one->rnr_retry, other->rnr_retry);
	assert_int_equal(one->ah_attr.is_global, other->ah_attr.is_global);
	assert_int_equal(one->ah_attr.grh.hop_limit, other->ah_attr.grh.hop_limit);
	assert_memory_equal(&one->ah_attr.grh.dgid, &other->ah_attr.grh.dgid,
			    sizeof(union ibv_gid));
}

static void expect_refused(struct endpoint *endpoint, enum ibv_qp_state to, int mask)
{
	struct ibv_qp_attr before = query_qp(endpoint->qp);

	assert_int_equal(try_modify(endpoint, to, mask), EINVAL);
	assert_int_equal(endpoint->qp->state, before.qp_state);

	struct ibv_qp_attr after = query_qp(endpoint->qp);

	assert_int_equal(after.qp_state, before.qp_state);
	assert_int_equal(after.qkey, before.qkey);
	expect_same_attributes(&after, &before);
}

static void expect_accepted(struct endpoint *endpoint, enum ibv_qp_state to, int mask)
{
	assert_int_equal(try_modify(endpoint, to, mask), 0);
	assert_int_equal(endpoint->qp->state, to);
	expect_state(endpoint, to);
}

TEST_EACH(only_the_legal_transitions_are_accepted, services)
{
	struct endpoint *endpoint = self_aimed(row->type);

	for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++) {
		for (enum ibv_qp_state to = 0; can_enter(row->type, from) && to <= IBV_QPS_ERR;
		     to++) {
			note_case("state %d to %d", from, to);
			enter(endpoint, from);
			if (is_legal(from, to)) {
				expect_accepted(endpoint, to, needed(row->type, from, to));
			} else {
				expect_refused(endpoint, to, IBV_QP_STATE);
				expect_refused(endpoint, to, required_mask(row->type, to));
			}
		}
		expect_refused(endpoint, IBV_QPS_UNKNOWN, IBV_QP_STATE);
		expect_refused(endpoint, (enum ibv_qp_state)1000, IBV_QP_STATE);
	}
}

TEST_EACH(every_required_attribute_is_required, services)
{
	struct endpoint *endpoint = self_aimed(row->type);

	for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
		int mask = required_mask(row->type, to);

		for (int bit = 1; bit <= mask; bit <<= 1) {
			note_case("to state %d without %#x", to, (unsigned)bit);
			if (mask & bit && mask != bit)
				expect_refused(endpoint, to, mask & ~bit);
		}
		expect_accepted(endpoint, to, mask);
	}
}

static void try_each_extra_attribute(struct endpoint *endpoint, const struct edge *edge)
{
	enum ibv_qp_type type = endpoint->qp->qp_type;
	int mask = needed(type, edge->from, edge->to);

	for (int bit = 1; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
		if (bit & (mask | MIGRATION))
			continue;
		note_case("state %d to %d with %#x", edge->from, edge->to, (unsigned)bit);
		enter(endpoint, edge->from);
		if (bit & edge->optional[type - IBV_QPT_RC])
			expect_accepted(endpoint, edge->to, mask | bit);
		else
			expect_refused(endpoint, edge->to, mask | bit);
	}
}

TEST_EACH(only_the_optional_attributes_may_be_added, services)
{
	struct endpoint *endpoint = self_aimed(row->type);

	for (size_t i = 0; i < COUNT_OF(edges); i++)
		if (can_enter(row->type, edges[i].from))
			try_each_extra_attribute(endpoint, &edges[i]);
	try_each_extra_attribute(endpoint, &(struct edge){ IBV_QPS_RTS, IBV_QPS_ERR, { 0 } });
	try_each_extra_attribute(endpoint, &(struct edge){ IBV_QPS_RTS, IBV_QPS_RESET, { 0 } });
}

#define EXPECT_BAD_VALUE(endpoint, to, field, value)                                      \
	do {                                                                              \
		struct ibv_qp_attr good = (endpoint)->attr;                               \
                                                                                          \
		note_case("%s = %s", #field, #value);                                     \
		(endpoint)->attr.field = (value);                                         \
		expect_refused(endpoint, to, required_mask((endpoint)->qp->qp_type, to)); \
		(endpoint)->attr = good;                                                  \
	} while (0)

TEST_EACH(a_bad_port_or_partition_is_refused, services)
{
	struct endpoint *endpoint = self_aimed(row->type);

	EXPECT_BAD_VALUE(endpoint, IBV_QPS_INIT, port_num, 0);
	EXPECT_BAD_VALUE(endpoint, IBV_QPS_INIT, port_num, 2);
	EXPECT_BAD_VALUE(endpoint, IBV_QPS_INIT, pkey_index,
			 device_limits(endpoint->context).max_pkeys);
}

TEST_EACH(a_bad_path_is_refused, connected_services)
{
	struct endpoint *endpoint = self_aimed(row->type);

	move_to(endpoint, IBV_QPS_INIT);
	EXPECT_BAD_VALUE(endpoint, IBV_QPS_RTR, ah_attr.is_global, 0);
	EXPECT_BAD_VALUE(endpoint, IBV_QPS_RTR, ah_attr.port_num, 2);
	EXPECT_BAD_VALUE(endpoint, IBV_QPS_RTR, path_mtu, 0);
	EXPECT_BAD_VALUE(endpoint, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	endpoint->attr.ah_attr.grh.sgid_index = 255;
	assert_int_not_equal(
		try_modify(endpoint, IBV_QPS_RTR, required_mask(row->type, IBV_QPS_RTR)), 0);
	expect_state(endpoint, IBV_QPS_INIT);
}

TEST(more_outstanding_reads_than_the_device_has_are_refused)
{
	struct endpoint *endpoint = self_aimed(IBV_QPT_RC);
	struct ibv_device_attr limits = device_limits(endpoint->context);

	move_to(endpoint, IBV_QPS_INIT);
	EXPECT_BAD_VALUE(endpoint, IBV_QPS_RTR, max_dest_rd_atomic, limits.max_qp_rd_atom + 1);
	move_to(endpoint, IBV_QPS_RTR);
	EXPECT_BAD_VALUE(endpoint, IBV_QPS_RTS, max_rd_atomic, limits.max_qp_init_rd_atom + 1);
	move_to(endpoint, IBV_QPS_RTS);
	expect_delivery(endpoint, endpoint);
}

TEST(a_query_returns_what_was_set)
{
	struct endpoint *endpoint = ENDPOINT();

	endpoint->attr.path_mtu = IBV_MTU_512;
	endpoint->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	endpoint->attr.max_rd_atomic = 2;
	endpoint->attr.retry_cnt = 5;
	endpoint->attr.rnr_retry = 3;
	endpoint->attr.sq_psn = 77;
	connect_pair(endpoint, ENDPOINT());

	struct ibv_qp_attr attr = query_qp(endpoint->qp);

	expect_same_attributes(&attr, &endpoint->attr);
	assert_int_equal(attr.cur_qp_state, IBV_QPS_RTS);
}

TEST_EACH(a_query_returns_what_was_granted, services)
{
	struct endpoint *endpoint = ENDPOINT(.type = row->type, .depth = 5, .sges = 3,
					     .inline_bytes = 33, .signal_all = true);
	struct ibv_qp_cap cap = endpoint->cap;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_true(cap.max_send_wr >= 5 && cap.max_recv_wr >= 5 && cap.max_inline_data >= 33);
	assert_true(cap.max_send_sge >= 3 && cap.max_recv_sge >= 3);
	assert_int_equal(ibv_query_qp(endpoint->qp, &attr, IBV_QP_CAP, &init), 0);
	assert_memory_equal(&attr.cap, &cap, sizeof(cap));
	assert_memory_equal(&init.cap, &cap, sizeof(cap));
	assert_true(init.send_cq == endpoint->send_cq && init.recv_cq == endpoint->recv_cq);
	assert_true(init.qp_context == endpoint && endpoint->qp->qp_context == endpoint);
	assert_true(init.qp_type == row->type && init.sq_sig_all && !init.srq);
	assert_int_equal(endpoint->qp->state, IBV_QPS_RESET);
}

TEST(a_qp_needs_both_cqs_and_a_known_type)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_cq *cq = make_cq(pd->context, 4);
	struct ibv_qp_init_attr inits[] = {
		{ .send_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } },
		{ .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } },
		{ .send_cq = cq, .recv_cq = cq, .qp_type = 77, .cap = { 1, 1, 1, 1, 0 } },
	};

	expect_refusal(ibv_create_qp(pd, &inits[0]), EINVAL);
	expect_refusal(ibv_create_qp(pd, &inits[1]), EINVAL);
	assert_null(ibv_create_qp(pd, &inits[2]));
}

TEST(a_qp_cannot_use_the_queues_of_another_context)
{
	struct endpoint *own = ENDPOINT(), *other = ENDPOINT();
	struct ibv_qp_init_attr init = { .send_cq = other->send_cq,
					 .recv_cq = own->recv_cq,
					 .cap = own->cap,
					 .qp_type = IBV_QPT_RC };

	expect_refusal(ibv_create_qp(own->pd, &init), EINVAL);
	init.send_cq = own->send_cq;
	init.srq = make_srq(other->pd, 1, 1);
	expect_refusal(ibv_create_qp(own->pd, &init), EINVAL);
}

TEST_EACH(each_state_takes_only_the_work_that_it_may, services)
{
	struct endpoint *endpoint = self_aimed(row->type);

	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_ERR; state++) {
		if (!can_enter(row->type, state))
			continue;
		note_case("state %d", state);
		enter(endpoint, state);
		assert_int_equal(try_post(endpoint, make_request(endpoint, IBV_WR_SEND, 0)),
				 state < IBV_QPS_RTS ? EINVAL : 0);
		assert_int_equal(try_post_receive(endpoint, 1, NULL, 0),
				 state == IBV_QPS_RESET ? EINVAL : 0);
	}
}

TEST_EACH(a_receive_posted_in_init_is_filled_in_rtr, services)
{
	struct pair pair = UNCONNECTED_PAIR(.type = row->type);

	aim_at(pair.b, endpoint_address(pair.a));
	move_to(pair.b, IBV_QPS_INIT);
	post_receive(pair.b, 8);
	move_to(pair.b, IBV_QPS_RTR);
	connect_to(pair.a, endpoint_address(pair.b));
	post_op(pair.a, IBV_WR_SEND, 8);
	finish(pair, IBV_WR_SEND);
}

TEST_EACH(a_reset_qp_can_serve_a_new_peer, services)
{
	struct pair pair = PAIR(.type = row->type);
	struct endpoint *newcomer = ENDPOINT(.type = row->type);

	expect_delivery(pair.a, pair.b);
	post_receive(pair.a, 8);
	move_to(pair.a, IBV_QPS_RESET);
	connect_pair(pair.a, newcomer);
	expect_delivery(pair.a, newcomer);
	expect_delivery(newcomer, pair.a);
}
