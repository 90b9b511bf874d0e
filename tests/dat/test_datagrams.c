/* UD endpoints: resolution, sending, and freeing CM objects and AHs early. */
#include "dat/consumer.h"

#include <rdma/rdma_cma.h>

#include "../../src/dat/wire.h"

/* A datagram may be lost, so it is sent until one arrives. */
static void expect_arrival(struct side *from, DAT_EP_HANDLE ep, DAT_IB_ADDR_HANDLE *ah,
			   struct side *to)
{
	struct wait wait = { 0 };
	DAT_EVENT event;
	DAT_COUNT more;

	strcpy(from->buffer, "payload");
	ok(dat_ep_post_recv(to->ep, 1, LOCAL(to, 1000, 100), COOKIE(0), 0));
	do {
		REQUIRE(keep_waiting(&wait));
		ok(dat_ib_post_send_ud(ep, 1, LOCAL(from, 0, 8), ah, COOKIE(0), 0));
		assert_int_equal(extension_of(next_event(from->sends, DAT_IB_DTO_EVENT)).type,
				 DAT_IB_UD_SEND);
	} while (dat_evd_wait(to->receives, 10 * QUIET_US, 1, &event, &more));
	assert_int_equal(extension_of(event).type, DAT_IB_UD_RECV);
	assert_int_equal(event.event_data.dto_completion_event_data.transfered_length,
			 UD_HEADER + 8);
	assert_string_equal(to->buffer + 1000 + UD_HEADER, "payload");
}

TEST(a_resolution_gives_each_end_the_others_data_and_an_ah)
{
	struct pair pair = open_pair(UD);

	dial(pair.a->ep, pair.b, "rank 0");

	DAT_CR_HANDLE cr = next_request(pair.b, UD);

	bad_handle(dat_cr_accept(cr, add_ep(pair.b, RC), 0, NULL));
	ok(dat_cr_accept(cr, pair.b->ep, 7, "rank 11"));

	DAT_EVENT active = next_event(pair.a->connections, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
	DAT_EVENT passive = next_event(pair.b->connections, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
	struct resolution peers = { extension_of(active), extension_of(passive) };

	expect_data(active, "rank 11");
	expect_data(passive, "rank 0");
	assert_int_equal(peers.active.type, DAT_IB_UD_REMOTE_AH);
	assert_int_equal(peers.passive.type, DAT_IB_UD_PASSIVE_REMOTE_AH);
	expect_arrival(pair.a, pair.a->ep, &peers.active.remote_ah, pair.b);
	expect_arrival(pair.b, pair.b->ep, &peers.passive.remote_ah, pair.a);
	expect_result(dat_ib_post_send_ud(pair.a->ep, 1, LOCAL(pair.a, 0, 4097),
					  &peers.active.remote_ah, COOKIE(0), 0),
		      DAT_LENGTH_ERROR);
}

TEST(a_failed_resolution_is_an_event_and_leaves_the_ep_usable)
{
	struct pair pair = open_pair(UD);

	dial(pair.a->ep, pair.b, "");
	ok(dat_cr_reject(next_request(pair.b, UD), 2, "no"));
	expect_data(next_event(pair.a->connections, DAT_IB_UD_CONNECTION_REJECT_EVENT), "no");

	struct resolution peers = resolve(pair);

	ok(dat_ep_connect(pair.a->ep, pair.b->address, pair.b->qualifier, QUIET_US, 0, NULL, 0, 0));
	next_event(pair.a->connections, DAT_IB_UD_CONNECTION_ERROR_EVENT);
	ok(dat_psp_free(pair.b->psp));
	dial(pair.a->ep, pair.b, "");
	next_event(pair.a->connections, DAT_IB_UD_CONNECTION_ERROR_EVENT);
	expect_arrival(pair.a, pair.a->ep, &peers.active.remote_ah, pair.b);
}

TEST(the_ah_outlives_the_cm_object_until_it_is_freed_too)
{
	struct pair pair = open_pair(UD);
	struct resolution peers = resolve(pair);

	ok(dat_ib_ud_cm_free(pair.a->ep, peers.active.context));
	ok(dat_ib_ud_cm_free(pair.b->ep, peers.passive.context));
	expect_arrival(pair.a, pair.a->ep, &peers.active.remote_ah, pair.b);
	expect_arrival(pair.b, pair.b->ep, &peers.passive.remote_ah, pair.a);
	ok(dat_ib_ud_ah_free(pair.a->ep, &peers.active.remote_ah));
	bad_handle(dat_ib_post_send_ud(pair.a->ep, 0, NULL, &peers.active.remote_ah, COOKIE(0), 0));
}

TEST(a_double_free_harms_no_newer_peer)
{
	struct pair pair = open_pair(UD);
	struct resolution old = resolve(pair);

	ok(dat_ib_ud_ah_free(pair.a->ep, &old.active.remote_ah));
	ok(dat_ib_ud_cm_free(pair.a->ep, old.active.context));

	struct resolution newer = resolve(pair);

	bad_handle(dat_ib_ud_ah_free(pair.a->ep, &old.active.remote_ah));
	bad_handle(dat_ib_ud_cm_free(pair.a->ep, old.active.context));
	expect_arrival(pair.a, pair.a->ep, &newer.active.remote_ah, pair.b);
	ok(dat_ib_ud_cm_free(pair.a->ep, newer.active.context));
}

TEST(only_its_own_ep_frees_a_handle_though_its_zone_may_send_with_it)
{
	struct pair pair = open_pair(UD);
	struct resolution peers = resolve(pair);
	DAT_IB_ADDR_HANDLE *ah = &peers.active.remote_ah;
	DAT_EP_HANDLE sibling = add_ep(pair.a, UD);
	DAT_EP_HANDLE others[] = { sibling, pair.b->ep, add_ep(pair.a, RC) };

	for (size_t i = 0; i < COUNT_OF(others); i++) {
		bad_handle(dat_ib_ud_cm_free(others[i], peers.active.context));
		bad_handle(dat_ib_ud_ah_free(others[i], ah));
	}
	bad_handle(dat_ib_ud_cm_free(pair.a->ep, (DAT_CONTEXT){ .as_ptr = ah->ah }));
	bad_handle(dat_ib_ud_cm_free(pair.a->ep, COOKIE(0)));
	bad_handle(dat_ib_ud_ah_free(pair.a->ep, NULL));
	bad_handle(dat_ib_post_send_ud(pair.b->ep, 0, NULL, ah, COOKIE(0), 0));
	expect_arrival(pair.a, sibling, ah, pair.b);
	ok(dat_ib_ud_cm_free(pair.a->ep, peers.active.context));
	ok(dat_ib_ud_ah_free(pair.a->ep, ah));
}

TEST(an_ah_freed_under_its_sends_lasts_until_they_complete)
{
	struct pair pair = open_pair(UD);
	DAT_IB_ADDR_HANDLE ah = resolve(pair).active.remote_ah;
	DAT_EP_HANDLE sibling = add_ep(pair.a, UD);

	ok(dat_ib_post_send_ud(pair.a->ep, 0, NULL, &ah, COOKIE(1), DAT_COMPLETION_SUPPRESS_FLAG));
	ok(dat_ib_post_send_ud(sibling, 0, NULL, &ah, COOKIE(2), 0));
	ok(dat_ib_ud_ah_free(pair.a->ep, &ah));

	DAT_DTO_COMPLETION_EVENT_DATA dto =
		next_event(pair.a->sends, DAT_IB_DTO_EVENT).event_data.dto_completion_event_data;

	assert_true(dto.user_cookie.as_64 == 2 && dto.status == DAT_DTO_SUCCESS);
	expect_quiet(pair.a->sends);
}

/* The sanitized run finds whatever is not. */
TEST(whatever_is_left_is_freed_with_the_ep)
{
	struct pair pair = open_pair(UD);
	struct resolution peers;

	for (int freed = 0; freed < 24; freed++) {
		peers = resolve(pair);
		if (freed & 1)
			ok(dat_ib_ud_cm_free(pair.a->ep, peers.active.context));
		if (freed & 2)
			ok(dat_ib_ud_ah_free(pair.a->ep, &peers.active.remote_ah));
	}
	peers = resolve(pair);
	dial(pair.a->ep, pair.b, "");
	ok(dat_ib_post_send_ud(pair.a->ep, 0, NULL, &peers.active.remote_ah, COOKIE(0), 0));
	ok(dat_ep_free(pair.a->ep));
	bad_handle(dat_ib_post_send_ud(add_ep(pair.a, UD), 0, NULL, &peers.active.remote_ah,
				       COOKIE(0), 0));
}

static struct rdma_cm_id *make_id(void)
{
	struct rdma_cm_id *id;

	REQUIRE(!rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP));
	return id;
}

/* Plays the active end by hand, always with the same nonce. The answer is left in the channel. */
static struct rdma_cm_id *send_step(struct rdma_event_channel *channel, const struct side *to,
				    enum vb_resolution_step step)
{
	struct vb_resolution_message message = { .nonce = 42, .qp_number = htonl(5), .step = step };
	struct rdma_conn_param param = { .private_data = &message,
					 .private_data_len = sizeof(message) };
	struct rdma_cm_id *id = make_id();
	struct sockaddr_in address;

	memcpy(&address, to->address, sizeof(address));
	address.sin_port = htons(to->qualifier);
	REQUIRE(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, PATIENCE_MS));
	REQUIRE(!rdma_resolve_route(id, PATIENCE_MS));
	REQUIRE(!rdma_migrate_id(id, channel));
	memcpy(message.source_gid, &id->route.addr.addr.ibaddr.sgid, sizeof(message.source_gid));
	memcpy(message.destination_gid, &id->route.addr.addr.ibaddr.dgid,
	       sizeof(message.source_gid));
	message.field[VB_DATAGRAM_FIELD - VB_TRAILER] = VB_TRAILER_MARK;
	REQUIRE(!rdma_connect(id, &param));
	return id;
}

/* Returns the first byte of an acceptance, or 0 for a refusal. */
static char answer_to(struct rdma_cm_id *id)
{
	struct rdma_cm_event *event;

	REQUIRE(readable_within(id->channel->fd, PATIENCE_MS));
	REQUIRE(!rdma_get_cm_event(id->channel, &event));

	char first = event->event == RDMA_CM_EVENT_ESTABLISHED
			     ? *(const char *)event->param.ud.private_data
			     : 0;

	rdma_ack_cm_event(event);
	rdma_destroy_id(id);
	return first;
}

TEST(a_late_duplicate_after_cm_free_never_reaches_the_consumer)
{
	struct side *side = open_side(UD);
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *first = send_step(channel, side, VB_RESOLUTION_REQUEST);

	ok(dat_cr_accept(next_request(side, UD), side->ep, 1, "y"));

	DAT_IB_EXTENSION_EVENT_DATA peer =
		extension_of(next_event(side->connections, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED));

	ok(dat_ib_ud_cm_free(side->ep, peer.context));
	assert_int_equal(answer_to(first), 'y');

	/* Until the receipt, the answer may have been lost, so it is given again. */
	assert_int_equal(answer_to(send_step(channel, side, VB_RESOLUTION_REQUEST)), 'y');
	answer_to(send_step(channel, side, VB_RESOLUTION_RECEIPT));
	assert_int_equal(answer_to(send_step(channel, side, VB_RESOLUTION_REQUEST)), 0);
	answer_to(send_step(channel, side, VB_RESOLUTION_RECEIPT));

	expect_quiet(side->requests);
	expect_quiet(side->connections);
	assert_int_equal(ia_counter(side, DCNT_IA_CM_AH_RESOLVED), 1);
	ok(dat_ib_ud_ah_free(side->ep, &peer.remote_ah));
	rdma_destroy_event_channel(channel);
}
