#include "hostile/litmus.h"

enum {
	ROUNDS_TO_SHOW = 300,
	/* A QP's first requests are treated worst, so each pair serves only this long. */
	ROUNDS_PER_RIG = 100,
	QUICK_SPINS = 2000,
	SLOW_SPIN_US = 50,
};

static struct endpoint *open_end(enum ibv_qp_type type, int depth)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq *cq = make_cq(context, 4 * depth);

	return ENDPOINT(.type = type, .context = context, .send_cq = cq, .recv_cq = cq,
			.depth = (uint32_t)depth);
}

static void open_rig(struct rig *rig, enum ibv_qp_type type)
{
	assert_int_equal(release_all(), 0);
	rig->a = open_end(type, 16);
	rig->b = open_end(type, 16);
	rig->idle_cq = make_cq(rig->a->context, 1);
	rig->extra = NULL;
	connect_pair(rig->a, rig->b);
	keep_watchdog_away();
}

void litmus(enum verdict verdict, enum ibv_qp_type type, round_body *body, const void *argument)
{
	size_t rounds = verdict == NEVER ? test_length(200) : ROUNDS_TO_SHOW;
	struct rig rig = { 0 };

	for (; rig.round < rounds; rig.round++) {
		if (rig.round % ROUNDS_PER_RIG == 0)
			open_rig(&rig, type);
		if (!body(&rig, argument))
			continue;
		if (verdict == NEVER)
			FAIL("it happened in round %u", rig.round);
		return;
	}
	if (verdict == MAY_WITHIN_A_HOST && link_is_wire())
		skip();
	if (verdict != NEVER)
		FAIL("it did not happen in %zu rounds", rounds);
}

int run_hostile_suite(int argc, char **argv, const char *behaviours)
{
	setenv("VERBENA_HOSTILE", behaviours, 0);
	setenv("VERBENA_SEED", "1", 0);
	return run_suite(argc, argv);
}

void idle(struct rig *rig)
{
	struct ibv_wc wc;

	assert_int_equal(ibv_poll_cq(rig->idle_cq, 1, &wc), 0);
}

static void pause_after(unsigned spins)
{
	REQUIRE(spins < QUICK_SPINS + PATIENCE_MS * (1000 / SLOW_SPIN_US));
	if (spins > QUICK_SPINS)
		sleep_us(SLOW_SPIN_US);
}

void watch(struct rig *rig, unsigned spins)
{
	pause_after(spins);
	idle(rig);
}

struct ibv_wc await_any(struct rig *rig, struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	WATCH_UNTIL(rig, (count = ibv_poll_cq(cq, 1, &wc)));
	assert_int_equal(count, 1);
	return wc;
}

struct ibv_wc await_success(struct rig *rig, struct endpoint *endpoint)
{
	struct ibv_wc wc = await_any(rig, endpoint->send_cq);

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	return wc;
}

uint64_t load(const struct endpoint *endpoint, size_t offset)
{
	return __atomic_load_n((uint64_t *)(void *)(endpoint->buffer + offset), __ATOMIC_ACQUIRE);
}

void store(struct endpoint *endpoint, size_t offset, uint64_t value)
{
	__atomic_store_n((uint64_t *)(void *)(endpoint->buffer + offset), value, __ATOMIC_RELEASE);
}

struct request request_between(struct endpoint *endpoint, enum ibv_wr_opcode opcode, size_t here,
			       size_t there, uint32_t length)
{
	struct request request = make_request(endpoint, opcode, length);

	request.sge.addr += here;
	if (!is_send(opcode))
		set_target(&request, endpoint->remote.buffer + there, endpoint->remote.rkey);
	if (is_atomic(opcode))
		request.wr.wr.atomic.compare_add = load(endpoint, here);
	return request;
}
