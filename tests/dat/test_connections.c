/* Service points, requests, and how RC connections begin and end. */
#include "dat/consumer.h"

TEST(private_data_arrives_with_its_exact_size)
{
	struct pair pair = open_pair(RC);
	DAT_CR_PARAM param;

	dial(pair.a->ep, pair.b, "question");
	assert_int_equal(state_of(pair.a->ep), DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);

	DAT_CR_HANDLE cr = next_request(pair.b, RC);

	ok(dat_cr_query(cr, DAT_CR_FIELD_ALL, &param));
	assert_int_equal(param.private_data_size, 8);
	assert_memory_equal(param.private_data, "question", 8);
	expect_result(dat_cr_accept(cr, pair.b->ep, 147, pair.b->buffer), DAT_INVALID_PARAMETER);
	ok(dat_cr_accept(cr, pair.b->ep, 6, "answer"));
	expect_data(next_event(pair.a->connections, DAT_CONNECTION_EVENT_ESTABLISHED), "answer");
	next_event(pair.b->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	assert_int_equal(state_of(pair.b->ep), DAT_EP_STATE_CONNECTED);
}

TEST(bad_connects_are_refused_and_change_nothing)
{
	struct side *side = open_side(RC);
	struct sockaddr local = { .sa_family = AF_UNIX };

	expect_result(dat_ep_connect(side->ep, &local, side->qualifier, 1, 0, NULL, 0, 0),
		      DAT_INVALID_ADDRESS);
	expect_result(
		dat_ep_connect(side->ep, side->address, side->qualifier, 1, 55, side->buffer, 0, 0),
		DAT_INVALID_PARAMETER);
	expect_result(dat_ep_disconnect(side->ep, 0), DAT_INVALID_STATE);
	expect_result(dat_ep_post_send(side->ep, 0, NULL, COOKIE(0), 0), DAT_INVALID_STATE);
	ok(dat_ep_connect(side->ep, side->address, side->qualifier, PATIENCE_US, 54, side->buffer,
			  0, 0));
	expect_result(dat_ep_connect(side->ep, side->address, side->qualifier, 1, 0, NULL, 0, 0),
		      DAT_INVALID_STATE);
}

TEST(a_rejection_carries_data_and_a_reset_ep_connects_again)
{
	struct pair pair = open_pair(RC);

	ok(dat_ep_post_recv(pair.a->ep, 0, NULL, COOKIE(1), 0));
	dial(pair.a->ep, pair.b, "");
	ok(dat_cr_reject(next_request(pair.b, RC), 4, "busy"));
	expect_data(next_event(pair.a->connections, DAT_CONNECTION_EVENT_PEER_REJECTED), "busy");
	next_dto(pair.a->receives, 1, DAT_DTO_ERR_FLUSHED);
	ok(dat_ep_reset(pair.a->ep));
	connect_eps(pair.a, pair.a->ep, pair.b, pair.b->ep);
}

TEST(a_qualifier_has_one_listener_or_rejects)
{
	struct pair pair = open_pair(RC);
	DAT_PSP_HANDLE psp;

	expect_result(dat_psp_create(pair.a->ia, pair.b->qualifier, pair.a->requests, 0, &psp),
		      DAT_CONN_QUAL_IN_USE);
	ok(dat_psp_free(pair.b->psp));
	dial(pair.a->ep, pair.b, "");
	next_event(pair.a->connections, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);

	pair.b->qualifier = UINT64_C(64512) << 20;
	ok(dat_psp_create(pair.b->ia, pair.b->qualifier, pair.b->requests, 0, &psp));
	connect_eps(pair.a, add_ep(pair.a, RC), pair.b, pair.b->ep);
}

TEST(an_unanswered_request_times_out_and_can_no_longer_be_accepted)
{
	struct pair pair = open_pair(RC);
	DAT_EP_HANDLE impatient = add_ep(pair.a, RC);

	dial(pair.a->ep, pair.b, "");

	DAT_CR_HANDLE cr = next_request(pair.b, RC);

	ok(dat_ep_connect(impatient, pair.b->address, pair.b->qualifier, QUIET_US, 0, NULL, 0, 0));
	next_event(pair.a->connections, DAT_CONNECTION_EVENT_TIMED_OUT);
	ok(dat_ep_disconnect(pair.a->ep, DAT_CLOSE_ABRUPT_FLAG));
	next_event(pair.a->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
	ok(dat_cr_accept(cr, pair.b->ep, 0, NULL));
	next_event(pair.b->connections, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
}

TEST(an_rsp_gives_its_ep_to_one_request)
{
	struct pair pair = open_pair(RC);
	DAT_RSP_HANDLE rsp;
	DAT_CR_PARAM param;

	ok(dat_psp_free(pair.b->psp));
	ok(dat_rsp_create(pair.b->ia, pair.b->qualifier, pair.b->ep, pair.b->requests, &rsp));
	assert_int_equal(state_of(pair.b->ep), DAT_EP_STATE_RESERVED);
	expect_result(dat_ep_free(pair.b->ep), DAT_INVALID_STATE);
	dial(pair.a->ep, pair.b, "");

	DAT_CR_HANDLE cr = next_request(pair.b, RC);

	ok(dat_cr_query(cr, DAT_CR_FIELD_ALL, &param));
	assert_ptr_equal(param.local_ep_handle, pair.b->ep);
	dial(add_ep(pair.a, RC), pair.b, "");
	next_event(pair.a->connections, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	ok(dat_cr_accept(cr, NULL, 0, NULL));
	next_event(pair.b->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	ok(dat_rsp_free(rsp));
	assert_int_equal(state_of(pair.b->ep), DAT_EP_STATE_CONNECTED);
}

TEST(a_request_can_be_duplicated_and_handed_off)
{
	struct pair pair = connected_pair();
	DAT_CONN_QUAL other;
	DAT_PSP_HANDLE psp;

	ok(dat_psp_create_any(pair.b->ia, &other, pair.b->requests, 0, &psp));
	ok(dat_ep_dup_connect(add_ep(pair.a, RC), pair.a->ep, PATIENCE_US, 0, NULL, 0));
	ok(dat_cr_handoff(next_request(pair.b, RC), other));

	DAT_CR_ARRIVAL_EVENT_DATA arrival =
		next_event(pair.b->requests, DAT_CONNECTION_REQUEST_EVENT)
			.event_data.cr_arrival_event_data;

	assert_true(arrival.conn_qual == other && arrival.sp_handle.psp_handle == psp);
	ok(dat_cr_accept(arrival.cr_handle, add_ep(pair.b, RC), 0, NULL));
	next_event(pair.a->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

TEST(an_ep_can_be_modified_until_it_connects)
{
	struct pair pair = open_pair(RC);
	const DAT_EP_PARAM_MASK mask =
		DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS;
	DAT_EP_PARAM changes = { .recv_evd_handle = pair.b->sends, .ep_attr.max_recv_dtos = 1 };

	ok(dat_ep_modify(pair.b->ep, mask, &changes));
	ok(dat_evd_free(pair.b->receives));
	ok(dat_ep_post_recv(pair.b->ep, 0, NULL, COOKIE(1), 0));
	expect_result(dat_ep_post_recv(pair.b->ep, 0, NULL, COOKIE(2), 0),
		      DAT_INSUFFICIENT_RESOURCES);
	connect_eps(pair.a, pair.a->ep, pair.b, pair.b->ep);
	expect_result(dat_ep_modify(pair.b->ep, mask, &changes), DAT_INVALID_STATE);
	ok(dat_ep_post_send(pair.a->ep, 0, NULL, COOKIE(0), 0));
	next_dto(pair.b->sends, 1, DAT_DTO_SUCCESS);
}

/* The send cannot complete while the peer has no receive. */
TEST(a_graceful_disconnect_lets_sends_finish)
{
	struct pair pair = connected_pair();

	ok(dat_ep_post_send(pair.a->ep, 1, LOCAL(pair.a, 0, 8), COOKIE(1),
			    DAT_COMPLETION_SUPPRESS_FLAG));
	ok(dat_ep_disconnect(pair.a->ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_quiet(pair.a->connections);
	assert_int_equal(state_of(pair.a->ep), DAT_EP_STATE_DISCONNECT_PENDING);
	ok(dat_ep_post_recv(pair.b->ep, 1, LOCAL(pair.b, 0, 8), COOKIE(2), 0));
	next_event(pair.a->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
	next_event(pair.b->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
	next_dto(pair.b->receives, 2, DAT_DTO_SUCCESS);
	expect_quiet(pair.a->sends);
}

TEST(an_abrupt_disconnect_flushes_both_ends)
{
	struct pair pair = connected_pair();

	ok(dat_ep_post_send(pair.a->ep, 0, NULL, COOKIE(1), 0));
	ok(dat_ep_post_recv(pair.a->ep, 0, NULL, COOKIE(2), 0));
	ok(dat_ep_disconnect(pair.a->ep, DAT_CLOSE_ABRUPT_FLAG));
	next_dto(pair.a->sends, 1, DAT_DTO_ERR_FLUSHED);
	next_dto(pair.a->receives, 2, DAT_DTO_ERR_FLUSHED);
	next_event(pair.a->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
	next_event(pair.b->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
	ok(dat_ep_disconnect(pair.b->ep, DAT_CLOSE_ABRUPT_FLAG));
	ok(dat_ep_post_send(pair.b->ep, 0, NULL, COOKIE(3), 0));
	next_dto(pair.b->sends, 3, DAT_DTO_ERR_FLUSHED);
}

TEST(closing_an_ia_disconnects_its_peers)
{
	struct pair pair = connected_pair();

	ok(dat_ep_post_recv(pair.a->ep, 0, NULL, COOKIE(0), 0));
	release(pair.a);
	next_event(pair.b->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
}
