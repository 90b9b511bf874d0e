/* Compares what happened with what the model expects. */
#include "model/model.h"

static struct expectation expected[4 * DEPTH];
static size_t expected_count, seen[IBV_WC_GENERAL_ERR + 1];

static struct {
	struct side *side;
	uint64_t start, end;
} undefined;

void expect(struct expectation expectation)
{
	REQUIRE(expected_count < COUNT_OF(expected));
	expected[expected_count++] = expectation;
}

void allow_any_bytes(struct side *side, uint64_t address, uint64_t length)
{
	undefined.side = length ? side : NULL;
	undefined.start = address - (uintptr_t)side->memory;
	undefined.end =
		undefined.start + length < MEMORY_SIZE ? undefined.start + length : MEMORY_SIZE;
}

size_t times_seen(enum ibv_wc_status status)
{
	return seen[status];
}

static void compare(const struct ibv_wc *wc, const struct expectation *expectation)
{
	const struct ibv_wc *wanted = &expectation->wc;

	if (expectation->may_be_any_error ? !wc->status : wc->status != wanted->status)
		FAIL("wr_id %ju has \"%s\", not \"%s\"", (uintmax_t)wc->wr_id,
		     ibv_wc_status_str(wc->status), ibv_wc_status_str(wanted->status));
	seen[wc->status]++;
	if (wc->status)
		return;
	REQUIRE(wc->opcode == wanted->opcode);
	if (!expectation->is_receive)
		return;
	REQUIRE(wc->byte_len == wanted->byte_len && wc->wc_flags == wanted->wc_flags);
	REQUIRE(!wanted->wc_flags || wc->imm_data == wanted->imm_data);
}

/* It must be the oldest that is expected of its queue. */
static void take(const struct ibv_wc *wc, const struct object *cq)
{
	struct expectation *match = expected, *end = expected + expected_count;

	while (match < end && match->wc.wr_id != wc->wr_id)
		match++;
	if (match == end)
		FAIL("wr_id %ju completed unexpectedly, with \"%s\"", (uintmax_t)wc->wr_id,
		     ibv_wc_status_str(wc->status));
	for (const struct expectation *older = expected; older < match; older++)
		REQUIRE(older->qp != match->qp || older->is_receive != match->is_receive);
	REQUIRE(wc->qp_num == real_qp(match->qp)->qp_num);
	REQUIRE(cq == (match->is_receive ? match->qp->recv_cq : match->qp->send_cq));
	compare(wc, match);
	memmove(match, match + 1, (size_t)(end - match - 1) * sizeof(*match));
	expected_count--;
}

static bool all_have_come(void)
{
	struct ibv_wc wc;

	for (size_t i = 0; i < (size_t)SIDES * SLOTS; i++) {
		const struct object *cq = &sides[i / SLOTS].objects[CQ][i % SLOTS];

		for (int polled; cq->real && (polled = ibv_poll_cq(cq->real, 1, &wc));) {
			REQUIRE(polled == 1);
			take(&wc, cq);
		}
	}
	return !expected_count;
}

static void compare_side(struct side *side)
{
	if (undefined.side == side) {
		memcpy(side->expected_memory + undefined.start, side->memory + undefined.start,
		       undefined.end - undefined.start);
		undefined.side = NULL;
	}
	REQUIRE(!memcmp(side->memory, side->expected_memory, MEMORY_SIZE));
	for (const struct object *qp = side->objects[QP]; qp < side->objects[QP] + SLOTS; qp++)
		REQUIRE(!qp->real || query_qp(qp->real).qp_state == qp->state);
}

void settle(void)
{
	WAIT_UNTIL(all_have_come());
	for (struct side *side = sides; side < sides + SIDES; side++)
		compare_side(side);
}
