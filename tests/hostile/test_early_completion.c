/* The behaviour that has to be named: a WRITE that completes before its bytes land. */
#include "hostile/litmus.h"

enum sequel {
	NOTHING,
	READ_BACK,
	SEND_AFTER,
	RESET_THE_QP
};

static const struct row {
	const char *name;
	enum sequel sequel;
	enum verdict verdict;
} rows[] = {
	{ "at_its_completion", NOTHING, MAY_WITHIN_A_HOST },
	{ "not_after_a_read", READ_BACK, NEVER },
	{ "not_after_a_send", SEND_AFTER, NEVER },
	{ "not_after_its_qp_is_reset", RESET_THE_QP, NEVER },
};

static bool bytes_are_missing(struct rig *rig, const void *argument)
{
	enum sequel sequel = ((const struct row *)argument)->sequel;
	uint64_t value = rig->round + 1;

	store(rig->a, WORD_A, value);
	post(rig->a, request_between(rig->a, IBV_WR_RDMA_WRITE, WORD_A, WORD_A, 8));
	await_success(rig, rig->a);
	store(rig->a, WORD_A, 0);
	if (sequel == READ_BACK) {
		post_op(rig->a, IBV_WR_RDMA_READ, 0);
		await_success(rig, rig->a);
	} else if (sequel == SEND_AFTER) {
		expect_delivery(rig->a, rig->b);
	} else if (sequel == RESET_THE_QP) {
		move_to(rig->a, IBV_QPS_RESET);
		move_to(rig->b, IBV_QPS_RESET);
		connect_pair(rig->a, rig->b);
	}

	bool is_missing = load(rig->b, WORD_A) != value;

	WAIT_UNTIL(load(rig->b, WORD_A) == value);
	return is_missing;
}

TEST_EACH(a_write_has_yet_to_land, rows)
{
	litmus(row->verdict, IBV_QPT_RC, bytes_are_missing, row);
}

int main(int argc, char **argv)
{
	return run_hostile_suite(argc, argv, "early-completion,late-fetch,late-landing,cut-off");
}
