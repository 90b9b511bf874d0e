/* Answers of Linux's connection manager that no manual page gives. */
#include "cm/cm.h"

enum {
	REASON_STALE = 10
};

static struct rdma_cm_id *request_with(struct rdma_cm_id *listener, uint32_t qp_num)
{
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, local_host(), port_of(listener));

	expect_ok(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = qp_num }));
	return id;
}

static struct rdma_cm_id *accept_with(struct rdma_cm_id *listener, uint32_t qp_num)
{
	struct rdma_cm_id *id = next_request(listener).cm.id;

	expect_ok(rdma_accept(id, &(struct rdma_conn_param){ .qp_num = qp_num }));
	return id;
}

static void confirm(struct rdma_cm_id *client, struct rdma_cm_id *server)
{
	expect_cm_event(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	expect_ok(rdma_establish(client));
	expect_cm_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
}

TEST(a_request_for_a_connected_qp_is_stale_and_ends_its_connection)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_cm_id *first = request_with(listener, 500);
	struct rdma_cm_id *server = accept_with(listener, 600);

	confirm(first, server);
	expect_rejection(request_with(listener, 500), REASON_STALE);
	expect_cm_event(first->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_ok(rdma_disconnect(first));
	expect_cm_event(server->channel, RDMA_CM_EVENT_DISCONNECTED);

	struct rdma_cm_id *third = request_with(listener, 500);

	confirm(third, accept_with(listener, 600));
}

TEST(a_reply_with_a_connected_qp_is_stale_and_ends_its_connection)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_cm_id *first = request_with(listener, 510);
	struct rdma_cm_id *server = accept_with(listener, 610);

	confirm(first, server);
	request_with(listener, 511);
	expect_rejection(accept_with(listener, 610), REASON_STALE);
	expect_cm_event(server->channel, RDMA_CM_EVENT_DISCONNECTED);
}

TEST(a_group_can_be_joined_twice_and_is_then_left_twice)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_UDP);
	union ip group = ip("239.1.2.3", 0);

	expect_ok(try_bind(id, local_host(), 0));
	for (int i = 0; i < 2; i++) {
		expect_ok(rdma_join_multicast(id, &group.any, NULL));
		expect_cm_event(id->channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	}
	expect_ok(rdma_leave_multicast(id, &group.any));
	expect_ok(rdma_leave_multicast(id, &group.any));
	expect_errno(rdma_leave_multicast(id, &group.any), EADDRNOTAVAIL);
}

TEST(an_id_may_come_to_share_its_port_unless_it_listens)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, local_host(), port_of(listener));

	expect_ok(set_flag(id, RDMA_OPTION_ID_REUSEADDR, 1));
	expect_errno(set_flag(id, RDMA_OPTION_ID_REUSEADDR, 0), EINVAL);
	expect_errno(set_flag(listener, RDMA_OPTION_ID_REUSEADDR, 1), EINVAL);
}

TEST(disconnecting_a_listener_does_nothing)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	expect_ok(rdma_disconnect(listener));
	expect_service(listener, local_host());
}
