/* What a hostile card does to polls, completions and completion events. */
#include "hostile/litmus.h"

#include <arpa/inet.h>

enum {
	BATCH = 4,
	QPS = 4,
};

static bool poll_is_short(struct rig *rig, const void *argument)
{
	struct ibv_wc wc[BATCH];

	if (argument)
		assert_int_equal(ibv_req_notify_cq(rig->b->recv_cq, 0), 0);
	for (int i = 0; i < BATCH; i++) {
		post_receive(rig->b, 8);
		post_op(rig->a, IBV_WR_SEND, 8);
	}
	for (int i = 0; i < BATCH; i++)
		await_success(rig, rig->a);

	int taken = ibv_poll_cq(rig->b->recv_cq, BATCH, wc);

	assert_in_range(taken, 1, BATCH);
	for (int i = taken; i < BATCH; i++)
		await_success(rig, rig->b);
	return taken < BATCH;
}

TEST(a_poll_returns_fewer_than_there_are)
{
	litmus(MAY, IBV_QPT_RC, poll_is_short, NULL);
}

TEST(a_poll_of_an_armed_cq_leaves_none_behind)
{
	litmus(NEVER, IBV_QPT_RC, poll_is_short, "armed");
}

enum flush_sight {
	IS_LATE,
	HAS_WRONG_OPCODE,
	HAS_WRONG_DEFINED_FIELD
};

static const struct flush {
	const char *name;
	enum flush_sight sight;
	enum verdict verdict;
} flushes[] = {
	{ "is_late", IS_LATE, MAY },
	{ "has_junk_for_an_opcode", HAS_WRONG_OPCODE, MAY },
	{ "has_no_junk_in_a_defined_field", HAS_WRONG_DEFINED_FIELD, NEVER },
};

static bool flush_shows(struct rig *rig, const void *argument)
{
	uint64_t wr_id = post_receive(rig->b, 8);
	struct ibv_wc wc;

	move_to(rig->b, IBV_QPS_ERR);

	bool is_late = !ibv_poll_cq(rig->b->recv_cq, 1, &wc);

	if (is_late)
		wc = await_any(rig, rig->b->recv_cq);
	move_to(rig->b, IBV_QPS_RESET);
	connect_to(rig->b, endpoint_address(rig->a));

	const bool sights[] = { is_late, wc.opcode != IBV_WC_RECV,
				wc.wr_id != wr_id || wc.status != IBV_WC_WR_FLUSH_ERR ||
					wc.qp_num != rig->b->qp->qp_num };

	return sights[((const struct flush *)argument)->sight];
}

TEST_EACH(a_flush, flushes)
{
	litmus(row->verdict, IBV_QPT_RC, flush_shows, row);
}

static bool success_has_junk(struct rig *rig, const void *argument)
{
	bool is_datagram = rig->a->qp->qp_type == IBV_QPT_UD;

	post_receive(rig->b, 8);
	post_op(rig->a, IBV_WR_SEND_WITH_IMM, 8);

	struct ibv_wc sent = await_success(rig, rig->a), received = await_success(rig, rig->b);

	if (!argument)
		return sent.byte_len != 8 && received.src_qp != rig->a->qp->qp_num;
	return sent.opcode != IBV_WC_SEND || received.opcode != IBV_WC_RECV ||
	       received.byte_len != 8 + payload_offset(rig->b) ||
	       received.imm_data != htonl(IMMEDIATE) ||
	       (is_datagram && received.src_qp != rig->a->qp->qp_num);
}

TEST(a_success_has_junk_in_its_undefined_fields)
{
	litmus(MAY, IBV_QPT_RC, success_has_junk, NULL);
}

TEST(a_success_has_none_in_its_defined_fields)
{
	litmus(NEVER, IBV_QPT_RC, success_has_junk, "defined");
	litmus(NEVER, IBV_QPT_UD, success_has_junk, "defined");
}

TEST(the_iterator_shows_junk_and_stops_short)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		context,
		&(struct ibv_cq_init_attr_ex){ .cqe = 64, .wc_flags = IBV_WC_STANDARD_FLAGS });
	struct endpoint *b = ENDPOINT(.context = context, .recv_cq = own_cq(ibv_cq_ex_to_cq(cq)));
	unsigned iterations = 0, taken = 0;

	connect_to(b, endpoint_address(b));
	for (int i = 0; i < 16; i++)
		post_receive(b, 8);
	move_to(b, IBV_QPS_ERR);
	for (; taken < 16; iterations++) {
		WAIT_UNTIL(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
		do {
			assert_int_equal(cq->wr_id, ++taken);
			assert_int_equal(ibv_wc_read_qp_num(cq), b->qp->qp_num);
			assert_int_not_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
		} while (!ibv_next_poll(cq));
		ibv_end_poll(cq);
	}
	assert_true(iterations > 1);
}

enum event_sight {
	IS_LOST_BEFORE_ARMING,
	FINDS_NOTHING,
	IS_LOST_AFTER_ARMING
};

static const struct event {
	const char *name;
	enum event_sight sight;
	enum verdict verdict;
} events[] = {
	{ "is_missed_between_poll_and_arming", IS_LOST_BEFORE_ARMING, MAY },
	{ "finds_its_cq_empty", FINDS_NOTHING, MAY },
	{ "is_never_missed_after_arming", IS_LOST_AFTER_ARMING, NEVER },
};

static bool takes_event(const struct endpoint *endpoint, int milliseconds)
{
	struct ibv_cq *cq;
	void *context;

	if (!readable_within(endpoint->channel->fd, milliseconds))
		return false;
	assert_int_equal(ibv_get_cq_event(endpoint->channel, &cq, &context), 0);
	ibv_ack_cq_events(cq, 1);
	return true;
}

static bool event_shows(struct rig *rig, const void *argument)
{
	enum event_sight sight = ((const struct event *)argument)->sight;
	struct ibv_wc wc;

	if (!rig->extra) {
		rig->extra = ENDPOINT(.channel = true);
		connect_to(rig->extra, endpoint_address(rig->extra));
	}

	struct endpoint *self = rig->extra;

	post_op(self, IBV_WR_RDMA_WRITE, 0);
	if (ibv_poll_cq(self->send_cq, 1, &wc))
		return false;
	assert_int_equal(ibv_req_notify_cq(self->send_cq, 0), 0);
	if (ibv_poll_cq(self->send_cq, 1, &wc)) {
		bool has_event = takes_event(self, sight == IS_LOST_AFTER_ARMING ? 0 : QUIET_MS);

		return sight == (has_event ? FINDS_NOTHING : IS_LOST_BEFORE_ARMING);
	}

	bool has_event = takes_event(self, PATIENCE_MS);

	await_success(rig, self);
	return sight == IS_LOST_AFTER_ARMING && !has_event;
}

TEST_EACH(an_event, events)
{
	litmus(row->verdict, IBV_QPT_RC, event_shows, row);
}

/* Tells the parent a hash of the order in which many requests complete. */
static void tell_order(struct peer *parent, const void *argument)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq *cq = make_cq(context, QPS * BATCH);
	struct endpoint *ends[QPS];
	uint64_t hash = 0;

	(void)argument;
	for (int i = 0; i < QPS; i++) {
		ends[i] = ENDPOINT(.context = context, .send_cq = cq);
		connect_to(ends[i], endpoint_address(ends[i]));
	}
	for (uint64_t i = 0; i < (uint64_t)QPS * BATCH; i++) {
		struct request request =
			request_between(ends[i % QPS], IBV_WR_RDMA_WRITE, 0, 64, 8);

		request.wr.wr_id = i + 1;
		post(ends[i % QPS], request);
	}
	for (int left = QPS * BATCH; left;) {
		struct ibv_wc wc;

		if (ibv_poll_cq(cq, 1, &wc)) {
			hash = hash * 31 + wc.wr_id;
			left--;
		}
	}
	peer_tell(parent, hash);
}

/* Only a virtual machine that loses its CPU can disturb a run, so any two may agree. */
TEST(a_seed_repeats_the_order_of_completions)
{
	uint64_t last = 0;

	if (link_is_wire())
		skip();
	for (int run = 0; run < 5; run++) {
		uint64_t order = peer_hear(peer_start(tell_order, NULL));

		if (order == last)
			return;
		last = order;
	}
	FAIL("no two runs in a row had the same order");
}

int main(int argc, char **argv)
{
	return run_hostile_suite(argc, argv, "all");
}
