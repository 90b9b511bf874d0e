/* Synchronous ids, rdma_getaddrinfo() and the endpoint helpers. */
#include "cm/cm.h"

#include <netdb.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>

static int dispose_info(void *info)
{
	rdma_freeaddrinfo(info);
	return 0;
}

static struct rdma_addrinfo *look_up(const char *host, uint16_t port, struct rdma_addrinfo hints)
{
	struct rdma_addrinfo *info;
	char service[8];

	(void)snprintf(service, sizeof(service), "%u", port);
	expect_ok(rdma_getaddrinfo(host, service, &hints, &info));
	return defer(dispose_info, info);
}

#define HINTS(...) ((struct rdma_addrinfo){ __VA_ARGS__ })

TEST(an_active_look_up_gives_a_destination)
{
	struct rdma_addrinfo *info =
		look_up(local_host(), 7000, HINTS(.ai_port_space = RDMA_PS_TCP));

	assert_int_equal(info->ai_family, AF_INET);
	assert_int_equal(info->ai_qp_type, IBV_QPT_RC);
	assert_int_equal(info->ai_port_space, RDMA_PS_TCP);
	assert_int_equal(info->ai_dst_len, sizeof(struct sockaddr_in));
	expect_address(info->ai_dst_addr, ip(local_host(), 7000));
	expect_address(look_up("::1", 1, HINTS(.ai_flags = RAI_NUMERICHOST))->ai_dst_addr,
		       ip("::1", 1));
}

TEST(a_passive_look_up_gives_a_source)
{
	struct rdma_addrinfo *info = look_up(NULL, 7000,
					     HINTS(.ai_flags = RAI_PASSIVE | RAI_FAMILY,
						   .ai_family = AF_INET, .ai_qp_type = IBV_QPT_UD));

	assert_int_equal(info->ai_port_space, RDMA_PS_UDP);
	assert_int_equal(info->ai_dst_len, 0);
	expect_address(info->ai_src_addr, ip("0.0.0.0", 7000));
}

TEST(addresses_in_the_hints_are_copied)
{
	union ip source = ip(local_host(), 1), destination = ip(local_host(), 2);
	struct rdma_addrinfo *info, hints = { .ai_family = AF_INET,
					      .ai_src_addr = &source.any,
					      .ai_src_len = sizeof(source.v4),
					      .ai_dst_addr = &destination.any,
					      .ai_dst_len = sizeof(destination.v4) };

	expect_ok(rdma_getaddrinfo(NULL, NULL, &hints, &info));
	defer(dispose_info, info);
	assert_ptr_not_equal(info->ai_src_addr, &source);
	expect_address(info->ai_src_addr, source);
	expect_address(info->ai_dst_addr, destination);
}

TEST(bad_look_ups_fail)
{
	struct rdma_addrinfo *info;

	expect_errno(rdma_getaddrinfo(NULL, NULL, NULL, &info), EINVAL);
	assert_int_equal(
		rdma_getaddrinfo("no number", "1", &HINTS(.ai_flags = RAI_NUMERICHOST), &info),
		EAI_NONAME);
}

static int dispose_endpoint(void *id)
{
	rdma_destroy_ep(id);
	return 0;
}

static struct rdma_cm_id *make_endpoint(uint16_t port, int flags)
{
	struct ibv_qp_init_attr init = { .cap = { 2, 2, 1, 1, 16 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *info =
		look_up(local_host(), port, HINTS(.ai_flags = flags, .ai_port_space = RDMA_PS_TCP));
	struct rdma_cm_id *id;

	expect_ok(rdma_create_ep(&id, info, NULL, &init));
	return defer(dispose_endpoint, id);
}

static struct rdma_cm_id *take_request(struct peer *parent)
{
	struct rdma_cm_id *listener = make_endpoint(0, RAI_PASSIVE), *id;

	assert_null(listener->qp);
	expect_ok(rdma_listen(listener, 0));
	peer_tell(parent, port_of(listener));
	expect_ok(rdma_get_request(listener, &id));
	assert_int_equal(id->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
	return defer(dispose_endpoint, id);
}

static void receive_greeting(struct peer *parent, const void *argument)
{
	struct rdma_cm_id *id = take_request(parent);
	struct rdma_conn_param answer = { .private_data = "yes", .private_data_len = 4 };
	char *text = heap_memory(16);
	struct ibv_mr *mr = own_mr(rdma_reg_msgs(id, text, 16));
	struct ibv_wc completion;

	(void)argument;
	assert_string_equal(id->event->param.conn.private_data, "may I");
	expect_ok(rdma_post_recv(id, NULL, text, 16, mr));
	expect_ok(rdma_accept(id, &answer));
	assert_int_equal(rdma_get_recv_comp(id, &completion), 1);
	assert_string_equal(text, "hello");
	peer_sync(parent);
	expect_ok(rdma_disconnect(id));
}

TEST(endpoints_connect_and_send_without_a_channel)
{
	struct peer *server = peer_start(receive_greeting, NULL);
	struct rdma_cm_id *id = make_endpoint(peer_hear(server), 0);
	struct rdma_conn_param offer = { .private_data = "may I", .private_data_len = 6 };
	struct ibv_wc completion;

	REQUIRE(id->qp && id->pd && id->send_cq_channel && id->recv_cq_channel);
	expect_ok(rdma_connect(id, &offer));
	assert_int_equal(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
	assert_string_equal(id->event->param.conn.private_data, "yes");
	expect_ok(rdma_post_send(id, NULL, "hello", 6, NULL, IBV_SEND_INLINE));
	assert_int_equal(rdma_get_send_comp(id, &completion), 1);
	assert_int_equal(completion.status, IBV_WC_SUCCESS);
	peer_sync(server);
	expect_ok(rdma_disconnect(id));
	assert_int_equal(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
}

static void refuse(struct peer *parent, const void *argument)
{
	(void)argument;
	expect_ok(rdma_reject(take_request(parent), "no", 3));
}

TEST(a_synchronous_rejection_is_econnrefused)
{
	struct rdma_cm_id *id = make_endpoint(peer_hear(peer_start(refuse, NULL)), 0);

	expect_errno(rdma_connect(id, NULL), ECONNREFUSED);
	assert_int_equal(id->event->status, REASON_CONSUMER);
	assert_string_equal(id->event->param.conn.private_data, "no");
}

TEST(only_a_synchronous_listener_hands_out_requests)
{
	struct rdma_cm_id *id;

	expect_errno(rdma_get_request(listen_on(RDMA_PS_TCP, local_host()), &id), EINVAL);
}

TEST(a_qp_uses_the_ids_srq_and_says_so)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, local_host(), port_of(listener));
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_qp_init_attr init = { .cap = { 2, 2, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	expect_ok(rdma_create_srq(id, NULL, &shared));
	expect_ok(rdma_create_qp(id, NULL, &init));
	assert_ptr_equal(id->qp->srq, id->srq);
	expect_ok(rdma_connect(id, NULL));
	assert_int_equal(next_request(listener).cm.param.conn.srq, 1);
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	REQUIRE(!id->qp && !id->srq && !id->send_cq && !id->recv_cq);
}
