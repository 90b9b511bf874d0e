/* Data over RC: the standard operations, the IB extensions, RMRs and SRQs. */
#include "dat/consumer.h"

TEST(a_send_gathers_and_a_receive_scatters)
{
	struct pair pair = connected_pair();
	DAT_LMR_TRIPLET out[] = { *LOCAL(pair.a, 4, 4), *LOCAL(pair.a, 0, 4) };
	DAT_LMR_TRIPLET in[] = { *LOCAL(pair.b, 0, 2), *LOCAL(pair.b, 100, 50) };

	strcpy(pair.a->buffer, "5678abcd");
	ok(dat_ep_post_recv(pair.b->ep, 2, in, COOKIE(1), 0));
	expect_result(dat_ep_post_send(pair.a->ep, 3, out, COOKIE(2), 0), DAT_INVALID_PARAMETER);
	ok(dat_ep_post_send(pair.a->ep, 2, out, COOKIE(2), 0));
	assert_int_equal(next_dto(pair.a->sends, 2, DAT_DTO_SUCCESS).operation, DAT_DTO_SEND);

	DAT_DTO_COMPLETION_EVENT_DATA dto = next_dto(pair.b->receives, 1, DAT_DTO_SUCCESS);

	assert_true(dto.ep_handle == pair.b->ep && dto.operation == DAT_DTO_RECEIVE);
	assert_int_equal(dto.transfered_length, 8);
	assert_string_equal(pair.b->buffer, "ab");
	assert_string_equal(pair.b->buffer + 100, "cd5678");
}

TEST(a_read_returns_what_a_write_stored)
{
	struct pair pair = connected_pair();

	memset(pair.a->buffer, 'x', 3000);
	expect_result(dat_ep_post_rdma_write(pair.a->ep, 1, LOCAL(pair.a, 0, 3000), COOKIE(1),
					     REMOTE(pair.b, 0, 2999), 0),
		      DAT_LENGTH_ERROR);
	ok(dat_ep_post_rdma_write(pair.a->ep, 1, LOCAL(pair.a, 0, 3000), COOKIE(1),
				  REMOTE(pair.b, 0, 3000), DAT_COMPLETION_SUPPRESS_FLAG));
	ok(dat_ep_post_rdma_read(pair.a->ep, 1, LOCAL(pair.a, 4000, 4000), COOKIE(2),
				 REMOTE(pair.b, 0, 3000), 0));
	assert_int_equal(next_dto(pair.a->sends, 2, DAT_DTO_SUCCESS).transfered_length, 3000);
	assert_memory_equal(pair.a->buffer + 4000, pair.a->buffer, 4000);
}

TEST(a_full_send_queue_refuses_until_work_completes)
{
	struct pair pair = connected_pair();
	DAT_BOOLEAN idle;

	for (int i = 0; i < DEPTH; i++)
		ok(dat_ep_post_send(pair.a->ep, 0, NULL, COOKIE(i), 0));
	expect_result(dat_ep_post_send(pair.a->ep, 0, NULL, COOKIE(0), 0),
		      DAT_INSUFFICIENT_RESOURCES);
	for (int i = 0; i < DEPTH; i++) {
		ok(dat_ep_post_recv(pair.b->ep, 0, NULL, COOKIE(i), 0));
		next_dto(pair.a->sends, i, DAT_DTO_SUCCESS);
	}
	ok(dat_ep_get_status(pair.a->ep, NULL, NULL, &idle));
	assert_true(idle);
}

TEST(a_refused_write_is_reported_even_if_suppressed_and_breaks_the_connection)
{
	struct pair pair = connected_pair();

	add_lmr(pair.b, DAT_MEM_PRIV_READ_FLAG, &pair.b->rmr_context);
	ok(dat_ep_post_rdma_write(pair.a->ep, 1, LOCAL(pair.a, 0, 8), COOKIE(1),
				  REMOTE(pair.b, 0, 8), DAT_COMPLETION_SUPPRESS_FLAG));
	next_dto(pair.a->sends, 1, DAT_DTO_ERR_REMOTE_ACCESS);
	next_event(pair.b->async, DAT_ASYNC_ERROR_EP_BROKEN);
	WAIT_UNTIL(state_of(pair.a->ep) == DAT_EP_STATE_DISCONNECTED);
}

TEST(a_write_with_immediate_takes_a_receive)
{
	struct pair pair = connected_pair();

	strcpy(pair.a->buffer, "written");
	ok(dat_ep_post_recv(pair.b->ep, 0, NULL, COOKIE(1), 0));
	ok(dat_ib_post_rdma_write_immed(pair.a->ep, 1, LOCAL(pair.a, 0, 8), COOKIE(2),
					REMOTE(pair.b, 0, 8), 0x12345678, 0));
	assert_int_equal(extension_of(next_event(pair.a->sends, DAT_IB_DTO_EVENT)).type,
			 DAT_IB_RDMA_WRITE_IMMED);

	DAT_IB_EXTENSION_EVENT_DATA received =
		extension_of(next_event(pair.b->receives, DAT_IB_DTO_EVENT));

	assert_int_equal(received.type, DAT_IB_RDMA_WRITE_IMMED_DATA);
	assert_int_equal(received.val.immed.data, 0x12345678);
	assert_string_equal(pair.b->buffer, "written");
}

static void expect_atomic(struct pair pair, DAT_IB_EXT_TYPE type, uint64_t before, uint64_t after)
{
	assert_int_equal(extension_of(next_event(pair.a->sends, DAT_IB_DTO_EVENT)).type, type);
	assert_memory_equal(pair.a->buffer, &before, sizeof(before));
	assert_memory_equal(pair.b->buffer, &after, sizeof(after));
}

TEST(atomics_return_the_old_value_and_are_counted)
{
	struct pair pair = connected_pair();
	DAT_UINT64 counters[DCNT_EP_ALL_COUNTERS];

	ok(dat_ib_post_fetch_and_add(pair.a->ep, 5, LOCAL(pair.a, 0, 8), COOKIE(0),
				     REMOTE(pair.b, 0, 8), 0));
	expect_atomic(pair, DAT_IB_FETCH_AND_ADD, 0, 5);
	ok(dat_ib_post_cmp_and_swap(pair.a->ep, 4, 9, LOCAL(pair.a, 0, 8), COOKIE(0),
				    REMOTE(pair.b, 0, 8), 0));
	expect_atomic(pair, DAT_IB_CMP_AND_SWAP, 5, 5);
	ok(dat_ib_post_cmp_and_swap(pair.a->ep, 5, 9, LOCAL(pair.a, 0, 8), COOKIE(0),
				    REMOTE(pair.b, 0, 8), 0));
	expect_atomic(pair, DAT_IB_CMP_AND_SWAP, 5, 9);
	expect_result(dat_ib_post_fetch_and_add(pair.a->ep, 5, LOCAL(pair.a, 0, 4), COOKIE(0),
						REMOTE(pair.b, 0, 8), 0),
		      DAT_LENGTH_ERROR);

	ok(dat_ib_query_counters(pair.a->ep, DCNT_EP_ALL_COUNTERS, counters, 1));
	assert_true(counters[DCNT_EP_POST_FETCH_ADD] == 1 && counters[DCNT_EP_POST_CMP_SWAP] == 2);
	ok(dat_ib_query_counters(pair.a->ep, DCNT_EP_POST_CMP_SWAP, counters, 0));
	assert_int_equal(counters[DCNT_EP_POST_CMP_SWAP], 0);
}

static void bind_rmr(struct side *side, DAT_RMR_HANDLE rmr, DAT_LMR_HANDLE lmr, uint32_t length,
		     DAT_RMR_CONTEXT *context)
{
	ok(dat_rmr_bind(rmr, lmr, LOCAL(side, 64, length), DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
			DAT_VA_TYPE_VA, side->ep, COOKIE(7), 0, context));

	DAT_RMR_BIND_COMPLETION_EVENT_DATA done =
		next_event(side->sends, DAT_RMR_BIND_COMPLETION_EVENT)
			.event_data.rmr_completion_event_data;

	assert_true(done.rmr_handle == rmr && done.user_cookie.as_64 == 7 && !done.status);
}

static const struct {
	const char *name;
	uint32_t offset;
	bool unbind;
} window_misses[] = { { "outside", 65, false }, { "unbound", 64, true } };

TEST_EACH(an_rmr_opens_only_its_range_while_it_is_bound, window_misses)
{
	struct pair pair = connected_pair();
	DAT_LMR_HANDLE closed = add_lmr(pair.b, DAT_MEM_PRIV_LOCAL_WRITE_FLAG, NULL);
	DAT_RMR_CONTEXT unused;
	DAT_RMR_HANDLE rmr;

	ok(dat_rmr_create(pair.b->pz, &rmr));
	bind_rmr(pair.b, rmr, closed, 8, &pair.b->rmr_context);
	expect_result(dat_lmr_free(closed), DAT_INVALID_STATE);
	strcpy(pair.a->buffer, "through");
	ok(dat_ep_post_rdma_write(pair.a->ep, 1, LOCAL(pair.a, 0, 8), COOKIE(1),
				  REMOTE(pair.b, 64, 8), 0));
	next_dto(pair.a->sends, 1, DAT_DTO_SUCCESS);
	assert_string_equal(pair.b->buffer + 64, "through");
	if (row->unbind)
		bind_rmr(pair.b, rmr, closed, 0, &unused);
	ok(dat_ep_post_rdma_write(pair.a->ep, 1, LOCAL(pair.a, 0, 8), COOKIE(2),
				  REMOTE(pair.b, row->offset, 8), 0));
	next_dto(pair.a->sends, 2, DAT_DTO_ERR_REMOTE_ACCESS);
	ok(dat_rmr_free(rmr));
	ok(dat_lmr_free(closed));
}

TEST(an_srq_serves_several_eps_and_reports_its_low_watermark)
{
	struct pair pair = open_pair(RC);
	struct side *server = pair.b;
	DAT_SRQ_HANDLE srq = add_srq(server);
	DAT_EP_HANDLE clients[2], eps[2];

	for (int i = 0; i < 2; i++) {
		ok(dat_ep_create_with_srq(server->ia, server->pz, server->receives, server->sends,
					  server->connections, srq, NULL, &eps[i]));
		connect_eps(pair.a, clients[i] = add_ep(pair.a, RC), server, eps[i]);
		ok(dat_srq_post_recv(srq, 1, LOCAL(server, 0, 8), COOKIE(i)));
	}
	expect_result(dat_srq_resize(srq, 1), DAT_INVALID_STATE);
	ok(dat_srq_resize(srq, 2));
	expect_result(dat_srq_post_recv(srq, 0, NULL, COOKIE(2)), DAT_INSUFFICIENT_RESOURCES);
	ok(dat_srq_set_lw(srq, 1));
	for (int i = 0; i < 2; i++) {
		ok(dat_ep_post_send(clients[1 - i], 0, NULL, COOKIE(0), 0));
		assert_ptr_equal(next_dto(server->receives, i, DAT_DTO_SUCCESS).ep_handle,
				 eps[1 - i]);
	}

	DAT_ASYNCH_ERROR_EVENT_DATA low =
		next_event(server->async, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR)
			.event_data.asynch_error_event_data;

	assert_true(low.dat_handle == srq && low.reason == DAT_SRQ_LOW_WATERMARK_EVENT);
	expect_result(dat_srq_free(srq), DAT_INVALID_STATE);
	ok(dat_ep_free(eps[0]));
	ok(dat_ep_free(eps[1]));
	ok(dat_srq_free(srq));
}
