/* Calls that break a limit. test_explain.py reads the reasons that --check gives for them. */
#include "support/harness.h"

static struct endpoint *connected(void)
{
	struct endpoint *a = ENDPOINT(.depth = 4, .sges = 2, .inline_bytes = 32);

	connect_pair(a, ENDPOINT());
	return a;
}

TEST(full_send_queue)
{
	struct endpoint *a = connected();
	struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

	request.wr.send_flags = 0;
	for (int i = 0; i < 4; i++)
		post(a, request);
	assert_int_equal(try_post(a, request), ENOMEM);
}

TEST(full_receive_queue)
{
	struct endpoint *a = connected();

	for (int i = 0; i < 4; i++)
		post_receive(a, 8);
	assert_int_equal(try_post_receive(a, 0, NULL, 0), ENOMEM);
}

TEST(long_inline_send)
{
	struct endpoint *a = connected();
	struct request request = make_request(a, IBV_WR_SEND, 33);

	request.wr.send_flags |= IBV_SEND_INLINE;
	assert_int_equal(try_post(a, request), EINVAL);
}

TEST(many_sges)
{
	struct endpoint *a = connected();
	struct request request = make_request(a, IBV_WR_SEND, 8);
	struct ibv_sge sges[] = { request.sge, request.sge, request.sge };

	request.wr.sg_list = sges;
	request.wr.num_sge = 3;
	assert_int_equal(try_post(a, request), EINVAL);
	assert_int_equal(try_post_receive(a, 0, sges, 3), EINVAL);
}

TEST(large_inline_qp)
{
	struct endpoint *a = ENDPOINT();
	struct ibv_qp_init_attr init = { .send_cq = a->send_cq,
					 .recv_cq = a->recv_cq,
					 .cap = { 1, 1, 1, 1, 100000 },
					 .qp_type = IBV_QPT_RC };

	expect_refusal(ibv_create_qp(a->pd, &init), EINVAL);
}
