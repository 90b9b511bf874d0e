/* Usage: trace_scenarios SCENARIO... Each does a little traffic, or hangs, in one known way. */
#include <signal.h>
#include <unistd.h>

#include "ends.h"

static struct end sender, receiver;

static void set_up(void)
{
	struct ibv_pd *pd = open_pd();

	sender = make_end(pd, REMOTE, NULL);
	receiver = make_end(pd, REMOTE, NULL);
	connect_to(&sender, receiver.qp->qp_num);
	connect_to(&receiver, sender.qp->qp_num);
	printf("%d %u %u\n", getpid(), sender.qp->qp_num, receiver.qp->qp_num);
	fflush(stdout);
}

/* The length tells the messages apart. */
static void exchange(uint32_t count)
{
	for (uint32_t length = 1; length <= count; length++) {
		post_receive(&receiver, SIZE);
		post_send(&sender, length);
		await_completion(&sender);
		await_completion(&receiver);
	}
}

static void few(void)
{
	exchange(3);
}

static void many(void)
{
	exchange(3000);
}

static void build(uint32_t length, bool completes)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sender.qp);

	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_sge(qp, sender.mr->lkey, (uintptr_t)sender.bytes, length);
	if (completes)
		require(!ibv_wr_complete(qp));
	else
		ibv_wr_abort(qp);
}

/* Only the message of 7 bytes is sent. */
static void withdrawn(void)
{
	struct ibv_sge sges[8] = { { .length = 5 } };
	struct ibv_send_wr too_wide = { .opcode = IBV_WR_SEND, .sg_list = sges, .num_sge = 8 },
			   *bad;

	post_receive(&receiver, SIZE);
	require(ibv_post_send(sender.qp, &too_wide, &bad));
	build(6, false);
	build(7, true);
	await_completion(&sender);
}

static void killed(void)
{
	raise(SIGKILL);
}

static void no_receive(void)
{
	post_send(&sender, 8);
}

static void peer_reset(void)
{
	require(!ibv_modify_qp(receiver.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
			       IBV_QP_STATE));
}

static void armed(void)
{
	post_receive(&receiver, SIZE);
	require(!ibv_req_notify_cq(cq_of(&receiver), 0));
}

static void sleep_on_cq(void)
{
	struct ibv_cq *cq;
	void *context;

	require(!ibv_get_cq_event(receiver.channel, &cq, &context));
}

static void idle(void)
{
	puts("idle");
	fflush(stdout);
	pause();
}

int main(int count, char **arguments)
{
	static const struct scenario scenarios[] = {
		{ "few", few },
		{ "many", many },
		{ "withdrawn", withdrawn },
		{ "killed", killed },
		{ "no_receive", no_receive },
		{ "peer_reset", peer_reset },
		{ "armed", armed },
		{ "sleep_on_cq", sleep_on_cq },
		{ "idle", idle },
		{ 0 },
	};

	require(count > 1);
	set_up();
	return run_scenarios(arguments, scenarios);
}
