/* Many QPs that send to one host through a bottleneck, in simulated time. */
#include "link/roce/congestion.h"
#include "protocol/network.h"

enum {
	MOST_FLOWS = 64,
	DEPTH = 8,
	WINDOW = 128,
	LONG = 64 << 10,
	MTU = 1024,
};

#define TIME_PER_PACKET (4 * VB_MICROSECOND)

/* A QP that always has requests queued, until it has posted `limit`. */
static struct flow {
	struct endpoint *from, *to;
	enum ibv_wr_opcode opcode;
	uint32_t length;
	uint64_t posted, completed, limit;
	struct ibv_wc failure;
	uint64_t failed_at;
} flows[MOST_FLOWS];

static size_t flow_count;
static struct network *network;
static struct ibv_pd *pd;

static void set_up(void)
{
	setenv("VERBENA_QUIET", "1", 0);
	choose_wire();
	pd = make_pd(open_device(0));
	network = make_network(pd->context);
	network->outbox.send_window = WINDOW;
	network->time_per_packet = TIME_PER_PACKET;
	flow_count = 0;
}

static struct flow *add_flow(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct flow *flow = &flows[flow_count++];

	*flow = (struct flow){ .from = ENDPOINT(.pd = pd, .size = LONG),
			       .to = ENDPOINT(.pd = pd, .size = LONG),
			       .opcode = opcode,
			       .length = length,
			       .limit = UINT64_MAX };
	flow->from->attr.path_mtu = flow->to->attr.path_mtu = IBV_MTU_1024;
	flow->from->attr.timeout = 14;
	connect_pair(flow->from, flow->to);
	return flow;
}

static void add_flows(size_t count, enum ibv_wr_opcode opcode)
{
	while (count--)
		add_flow(opcode, LONG);
}

static void take_completions(struct flow *flow)
{
	struct ibv_wc wc;

	/* An empty poll would set the real progress engine going. */
	while (!flow->failed_at && flow->completed < record_of(flow->from)->sq.completed) {
		assert_int_equal(ibv_poll_cq(flow->from->send_cq, 1, &wc), 1);
		flow->completed += !wc.status;
		if (wc.status) {
			flow->failure = wc;
			flow->failed_at = network->now;
		}
	}
}

static uint64_t run_flow(struct flow *flow)
{
	for (; !flow->failed_at && flow->posted < VB_MIN(flow->completed + DEPTH, flow->limit);
	     flow->posted++)
		REQUIRE(queue_request(flow->from,
				      make_request(flow->from, flow->opcode, flow->length)));
	return flow->failed_at ? VB_NEVER
			       : run_requester(flow->from, &network->outbox, network->now);
}

static void run_for(uint64_t time)
{
	for (uint64_t end = network->now + time; network->now < end;) {
		uint64_t due;

		do {
			due = end;
			for (size_t i = 0; i < flow_count; i++) {
				uint64_t runs_at = run_flow(&flows[i]);

				due = VB_MIN(due, runs_at);
			}
		} while (vb_called_count);
		for (size_t i = 0; i < flow_count; i++)
			take_completions(&flows[i]);
		advance_network(network, due);
	}
}

static uint64_t bytes_of(const struct flow *flow)
{
	return flow->completed * flow->length;
}

static uint64_t payload(void)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < flow_count; i++)
		bytes += bytes_of(&flows[i]);
	return bytes;
}

/* Lets what has been posted finish. */
static void drain(void)
{
	for (size_t i = 0; i < flow_count; i++)
		flows[i].limit = flows[i].posted;
	for (size_t i = 0; i < flow_count; i++) {
		while (!flows[i].failed_at && flows[i].completed < flows[i].posted)
			run_for(VB_MILLISECOND);
		assert_int_equal(flows[i].failure.status, IBV_WC_SUCCESS);
	}
}

static void expect_overhead_within(unsigned percent)
{
	assert_in_range(network->sent_bytes * 100 / payload(), 100, 100 + percent);
}

static const struct {
	const char *name;
	unsigned lost_percent;
	size_t queue_limit;
	unsigned overhead_percent;
} networks[] = {
	{ "lossless", 0, 0, 5 },
	{ "short_queue", 0, WINDOW / 4, 30 },
	{ "lossy", 1, 0, 30 },
};

TEST_EACH(qps_get_equal_shares_within_a_factor_of_two, networks)
{
	uint64_t least = UINT64_MAX, most = 0;

	set_up();
	network->lost_percent = row->lost_percent;
	network->queue_limit = row->queue_limit;
	for (int i = 0; i < 24; i++)
		add_flow(i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, LONG >> i % 3);
	run_for(100 * VB_MILLISECOND);
	for (size_t i = 0; i < flow_count; i++) {
		least = VB_MIN(least, bytes_of(&flows[i]));
		most = VB_MAX(most, bytes_of(&flows[i]));
	}
	assert_in_range(most, least, 2 * least);
	/* The bottleneck was busy with new data for most of the time. */
	assert_in_range(payload() / MTU * TIME_PER_PACKET * 100 / network->now, 70, 100);
	drain();
	expect_overhead_within(row->overhead_percent);
}

static const struct {
	const char *name;
	enum ibv_wr_opcode opcode;
	size_t qps;
} crowds[] = {
	{ "one_writer", IBV_WR_RDMA_WRITE, 1 },
	{ "one_reader", IBV_WR_RDMA_READ, 1 },
	{ "writers", IBV_WR_RDMA_WRITE, 32 },
	{ "readers", IBV_WR_RDMA_READ, 32 },
};

TEST_EACH(a_receiver_that_waits_for_a_cpu_is_sent_little_twice, crowds)
{
	set_up();
	network->queue_limit = 2 * WINDOW;
	add_flows(row->qps, row->opcode);
	for (int stall = 0; stall < 8; stall++) {
		run_for(8 * VB_MILLISECOND);
		network->stalled_until = network->now + (VB_MILLISECOND << stall % 6);
		run_for(network->stalled_until - network->now);
	}
	drain();
	expect_overhead_within(10);
}

TEST_EACH(marks_keep_a_queue_from_overflowing, crowds)
{
	set_up();
	network->queue_limit = WINDOW / 2;
	network->marks_from = WINDOW / 8;
	add_flows(row->qps, row->opcode);
	run_for(10 * VB_MILLISECOND);
	network->overflows = network->notifications = 0;
	run_for(30 * VB_MILLISECOND);
	assert_int_equal(network->overflows, 0);
	REQUIRE(network->notifications);
	assert_in_range(payload() / MTU * TIME_PER_PACKET * 100 / network->now, 70, 100);
}

TEST(a_long_round_trip_is_learnt)
{
	set_up();
	network->latency = 10 * VB_MILLISECOND;

	struct flow *flow = add_flow(IBV_WR_RDMA_WRITE, 8);

	for (flow->limit = 1; flow->limit <= 20; flow->limit++) {
		if (flow->limit == 11)
			network->sent = 0;
		run_for(50 * VB_MILLISECOND);
	}
	assert_int_equal(flow->completed, 20);
	assert_int_equal(network->sent, 2 * 10);
}

static void expect_failure(const struct flow *flow, enum vb_outcome outcome)
{
	uint64_t patience = vb_retry_patience(&flow->from->attr);

	assert_int_equal(flow->failure.status, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(flow->failure.vendor_err, outcome);
	assert_in_range(flow->failed_at, patience, patience + 200 * VB_MILLISECOND);
}

TEST(qps_in_line_for_an_unreachable_host_fail_when_their_own_retries_say)
{
	set_up();
	network->lost_percent = 100;
	add_flows(MOST_FLOWS, IBV_WR_RDMA_WRITE);
	run_for(VB_SECOND);
	for (size_t i = 0; i < flow_count; i++)
		expect_failure(&flows[i], VB_NO_ANSWER);
}

TEST(qps_whose_peers_are_gone_do_not_hold_up_one_whose_peer_is_there)
{
	set_up();
	network->time_per_packet = 10 * TIME_PER_PACKET;
	add_flows(16, IBV_WR_RDMA_WRITE);
	for (size_t i = 0; i < flow_count; i++)
		move_to(flows[i].to, IBV_QPS_RESET);

	const struct flow *healthy = add_flow(IBV_WR_RDMA_WRITE, LONG);

	run_for(400 * VB_MILLISECOND);
	assert_in_range(payload() / MTU * network->time_per_packet * 100 / network->now, 50, 100);
	run_for(400 * VB_MILLISECOND);
	REQUIRE(!healthy->failed_at);
	for (const struct flow *flow = flows; flow < healthy; flow++)
		expect_failure(flow, VB_ONLY_HOST_ANSWERS);
}

TEST(a_read_of_which_only_the_short_last_packet_gets_through_fails)
{
	set_up();
	network->longest_packet = MTU;

	struct flow *flow = add_flow(IBV_WR_RDMA_READ, 4 * MTU + 8);

	flow->limit = 1;
	run_for(VB_SECOND);
	expect_failure(flow, VB_NOT_ACKNOWLEDGED);
}

TEST(a_census_forgets_those_who_stop_counting)
{
	vb_census census = 0;
	const uint16_t last = UINT16_MAX, tag = 7, other = 8;

	for (int i = 0; i < 5; i++)
		vb_census_count(&census, tag, last);
	vb_census_count(&census, other, last);
	assert_int_equal(vb_census_read(&census, tag, last), 5);
	assert_int_equal(vb_census_read(&census, other, last), 0);
	vb_census_count(&census, tag, 1);
	assert_int_equal(vb_census_read(&census, tag, 1), 5);
	assert_int_equal(vb_census_read(&census, tag, 2), 1);
	assert_int_equal(vb_census_read(&census, tag, 3), 0);
	vb_census_count(&census, other, 3);
	assert_int_equal(vb_census_read(&census, other, 3), 1);
}

TEST(a_process_leaves_room_for_the_qps_of_others)
{
	static vb_census censuses[VB_WIRE_CENSUSES];

	set_up();
	network->outbox.censuses = censuses;
	add_flows(8, IBV_WR_RDMA_WRITE);
	run_for(2 * VB_MILLISECOND);
	assert_in_range(network->count, WINDOW / 2, WINDOW + 8);

	/* Three more processes count as this one has. */
	for (size_t i = 0; i < VB_WIRE_CENSUSES; i++) {
		for (uint32_t tag = 0; tag <= UINT16_MAX && censuses[i]; tag++) {
			uint16_t period = vb_census_period(network->now);

			for (unsigned n = 3 * vb_census_read(&censuses[i], tag, period); n--;)
				vb_census_count(&censuses[i], tag, period);
		}
	}
	run_for(2 * VB_MILLISECOND);
	assert_in_range(network->count, 1, WINDOW / 4 + 8);
	run_for(70 * VB_MILLISECOND);
	assert_in_range(network->count, WINDOW / 2, WINDOW + 8);
}
