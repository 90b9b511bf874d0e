/* fail: the call returns its error in its own way, and does nothing. */
#include "faults/link.h"

TEST(only_the_nth_call_fails)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	void *memory = heap_memory(64);

	inject("fail:verb=ibv_reg_mr,nth=3,errno=EPERM");
	make_mr(pd, memory, 64, 0);
	make_mr(pd, memory, 64, 0);
	expect_refusal(ibv_reg_mr(pd, memory, 64, 0), EPERM);
	make_mr(pd, memory, 64, 0);
}

TEST(every_other_call_fails_until_the_rule_is_cleared)
{
	struct ibv_context *context = open_device(0);

	inject("fail:verb=ibv_alloc_pd,every=2");
	for (int i = 0; i < 3; i++) {
		make_pd(context);
		expect_refusal(ibv_alloc_pd(context), ENOMEM);
	}
	inject("clear");
	make_pd(context);
	make_pd(context);
}

TEST(opening_querying_and_closing_can_fail)
{
	struct ibv_context *context = open_device(0);
	struct ibv_comp_channel *channel = own_channel(ibv_create_comp_channel(context));
	struct ibv_gid_entry entry;
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	inject("fail:verb=any,errno=EPERM");
	expect_refusal(ibv_get_device_list(NULL), EPERM);
	expect_refusal(ibv_open_device(context->device), EPERM);
	expect_refusal(ibv_import_device(context->cmd_fd), EPERM);
	assert_int_equal(ibv_query_device(context, &device), EPERM);
	assert_int_equal(ibv_query_port(context, PORT, &port), EPERM);
	assert_int_equal(ibv_query_gid(context, PORT, 0, &gid), -1);
	assert_int_equal(ibv_query_gid_ex(context, PORT, 0, &entry, 0), EPERM);
	assert_int_equal(ibv_query_gid_table(context, &entry, 1, 0), -EPERM);
	assert_int_equal(ibv_query_pkey(context, PORT, 0, &pkey), -1);
	assert_int_equal(ibv_destroy_comp_channel(channel), EPERM);
	assert_int_equal(ibv_close_device(context), -1);
}

TEST(a_rule_waits_for_its_time)
{
	struct ibv_context *context = open_device(0);
	uint64_t start = now_us();
	struct ibv_pd *pd;

	inject("fail:verb=ibv_alloc_pd,after=50ms");
	WAIT_UNTIL(!(pd = ibv_alloc_pd(context)) || ibv_dealloc_pd(pd));
	assert_null(pd);
	assert_true(now_us() - start >= 50000);
}

TEST(an_object_outlives_a_failed_destruction)
{
	struct link link = LINK();

	inject("fail:verb=ibv_destroy_qp,nth=1");
	assert_int_equal(ibv_destroy_qp(link.a->qp), EBUSY);
	expect_delivery(link.a, link.b);
}

TEST(a_failed_post_names_its_request_and_posts_nothing)
{
	struct link link = LINK();
	struct ibv_sge sge = buffer_sge(link.b, 0, 8);

	inject("fail:verb=ibv_post_send,qp=%#x,opcode=read fail:verb=ibv_post_recv,nth=1",
	       link.a->qp->qp_num);
	assert_int_equal(try_post(link.a, make_request(link.a, IBV_WR_RDMA_READ, 8)), ENOMEM);
	assert_int_equal(try_post_receive(link.b, 1, &sge, 1), ENOMEM);
	expect_no_completion(link.a->send_cq);
	expect_delivery(link.a, link.b);
	post_op(link.b, IBV_WR_RDMA_READ, 8);
	expect_send(link.b, IBV_WC_SUCCESS);
}

TEST(a_failed_poll_loses_no_completion)
{
	struct link link = LINK();
	struct ibv_wc wc;

	post_op(link.a, IBV_WR_RDMA_WRITE, 8);
	inject("fail:verb=ibv_poll_cq,nth=1");
	assert_int_equal(ibv_poll_cq(link.a->send_cq, 1, &wc), -EIO);
	expect_send(link.a, IBV_WC_SUCCESS);
}

TEST(a_failed_batch_is_dropped)
{
	struct link link = LINK(.create_qp = create_qp_for_batches);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(link.a->qp);

	inject("fail:verb=ibv_wr_complete,nth=1");
	for (uint64_t id = 1; id <= 2; id++) {
		ibv_wr_start(qp);
		qp->wr_id = id;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, link.a->remote.rkey, link.a->remote.buffer);
		ibv_wr_set_sge(qp, link.a->mr->lkey, (uintptr_t)link.a->buffer, 8);
		assert_int_equal(ibv_wr_complete(qp), id == 1 ? ENOMEM : 0);
	}
	assert_int_equal(expect_send(link.a, IBV_WC_SUCCESS).wr_id, 2);
}
