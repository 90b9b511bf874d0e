/* An idle poller gives up its CPU. This program's sched_yield() plays the peer that runs then. */
#include "verbs/pair.h"

#include <sched.h>

enum {
	MOST_POLLS = 1000000
};

static _Thread_local struct endpoint *waiting_sender;

int sched_yield(void)
{
	struct endpoint *sender = waiting_sender;

	waiting_sender = NULL;
	if (sender)
		post_op(sender, IBV_WR_SEND, 1);
	return 0;
}

TEST(a_poll_reports_what_arrived_while_it_yielded)
{
	struct pair pair = PAIR();
	struct ibv_wc completion;
	int polled = 0;

	post_receive(pair.b, 1);
	waiting_sender = pair.a;
	for (int i = 0; waiting_sender && i < MOST_POLLS; i++)
		polled = ibv_poll_cq(pair.b->recv_cq, 1, &completion);
	assert_null(waiting_sender);
	assert_int_equal(polled, 1);
	assert_int_equal(completion.status, IBV_WC_SUCCESS);
}
