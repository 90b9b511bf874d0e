/* Many QPs wait long for receives. They are left alone meanwhile, and must miss nothing. */
#include "support/harness.h"

enum {
	QPS = 600,
	/* More than a queue can remember as waiting for it. */
	SENDERS = 16,
	QPS_OF_A_SENDER = 4,
	/* Long enough for the service thread to have looked. */
	SETTLING_MS = 20,
	RNR_TIMER_164_MS = 28,
};

static struct endpoint *like(const struct endpoint *first)
{
	return ENDPOINT(.pd = first->pd, .send_cq = first->send_cq, .recv_cq = first->recv_cq,
			.srq = first->srq, .buffer = first->buffer, .size = 8);
}

static struct endpoint *first_of_many(bool shares_receives)
{
	struct ibv_pd *pd = make_pd(open_device(0));

	return ENDPOINT(.pd = pd, .send_cq = make_cq(pd->context, QPS),
			.recv_cq = make_cq(pd->context, QPS),
			.srq = shares_receives ? make_srq(pd, QPS, 1) : NULL);
}

static struct endpoint *senders[QPS], *receivers[QPS];

static void make_all_wait(bool shares_receives)
{
	const struct endpoint *sender = first_of_many(false);
	const struct endpoint *receiver = first_of_many(shares_receives);

	for (int i = 0; i < QPS; i++) {
		senders[i] = like(sender);
		receivers[i] = like(receiver);
		senders[i]->attr.timeout = 8;
		connect_pair(senders[i], receivers[i]);
		post_op(senders[i], IBV_WR_SEND, 8);
	}
	sleep_ms(SETTLING_MS);
	expect_no_completion(sender->send_cq);
}

static const struct {
	const char *name;
	bool shares_receives;
	int at_once;
} queues[] = {
	{ "own_queues", false, 1 },
	{ "an_srq", true, 1 },
	{ "an_srq_filled_in_bursts", true, QPS / 4 },
};

TEST_EACH(each_receive_lets_one_waiting_send_through, queues)
{
	make_all_wait(row->shares_receives);
	for (int left = QPS; left;) {
		for (int i = 0; i < row->at_once; i++)
			post_receive(receivers[--left], 8);
		for (int i = 0; i < row->at_once; i++) {
			uint32_t qpn = expect_send(senders[0], IBV_WC_SUCCESS).qp_num;

			assert_int_equal(expect_receive(receivers[0], IBV_WC_SUCCESS).src_qp, qpn);
			REQUIRE(row->shares_receives || qpn == senders[left]->qp->qp_num);
		}
	}
	expect_no_completion(senders[0]->send_cq);
}

TEST(all_that_wait_notice_that_their_peers_have_gone)
{
	make_all_wait(false);
	for (int i = 0; i < QPS; i++)
		release(receivers[i]->qp);
	for (int i = 0; i < QPS; i++)
		expect_send(senders[0], IBV_WC_RETRY_EXC_ERR);
}

TEST(those_that_wait_can_be_failed_or_destroyed_and_the_others_go_on)
{
	make_all_wait(true);
	for (int i = 0; i < QPS; i += 3) {
		move_to(senders[i], IBV_QPS_ERR);
		expect_send(senders[i], IBV_WC_WR_FLUSH_ERR);
		release(senders[i + 1]->qp);
	}
	for (int i = 0; i < QPS / 3; i++) {
		post_receive(receivers[0], 8);
		expect_send(senders[0], IBV_WC_SUCCESS);
	}
}

TEST(a_long_wait_ends_when_its_retries_are_used_up)
{
	struct endpoint *sender = ENDPOINT(), *receiver = ENDPOINT();

	sender->attr.rnr_retry = 2;
	receiver->attr.min_rnr_timer = RNR_TIMER_164_MS;
	connect_pair(sender, receiver);
	post_op(sender, IBV_WR_SEND, 8);
	expect_send(sender, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void send_and_sleep(struct peer *parent, const void *unused)
{
	const struct endpoint *first = first_of_many(false);

	(void)unused;
	for (int i = 0; i < QPS_OF_A_SENDER; i++) {
		struct endpoint *sender = like(first);

		connect_peer(sender, parent);
		post_op(sender, IBV_WR_SEND, 8);
	}
	peer_linger(parent);
}

TEST(many_sleeping_processes_wait_for_one_srq)
{
	struct peer *peers[SENDERS];

	for (int i = 0; i < SENDERS; i++)
		peers[i] = peer_start(send_and_sleep, NULL);

	struct endpoint *first = first_of_many(true);

	for (int i = 0; i < SENDERS * QPS_OF_A_SENDER; i++)
		connect_peer(like(first), peers[i / QPS_OF_A_SENDER]);
	sleep_ms(SETTLING_MS);
	for (int i = 0; i < SENDERS * QPS_OF_A_SENDER; i++) {
		post_receive(first, 8);
		expect_receive(first, IBV_WC_SUCCESS);
	}
}
