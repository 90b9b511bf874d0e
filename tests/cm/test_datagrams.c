/* The UDP port space: finding a peer's UD QP, and multicast. */
#include "cm/cm.h"

#define GROUP "239.1.2.3"

enum {
	MESSAGE_BYTES = 64
};

static struct side ask(uint16_t port, uint8_t length)
{
	struct rdma_conn_param offer = { .private_data = private_data(length),
					 .private_data_len = length };
	struct side client = { .id = routed_id(RDMA_PS_UDP, local_host(), port) };

	client.endpoint = add_qp(client.id);
	expect_ok(rdma_connect(client.id, &offer));
	return client;
}

static void send_as_told(struct endpoint *sender, struct rdma_ud_param destination)
{
	struct request request = make_request(sender, IBV_WR_SEND, MESSAGE_BYTES);

	request.wr.wr.ud.ah = own_ah(ibv_create_ah(sender->pd, &destination.ah_attr));
	request.wr.wr.ud.remote_qpn = destination.qp_num;
	request.wr.wr.ud.remote_qkey = destination.qkey;
	fill_pattern(sender->buffer, MESSAGE_BYTES, 1);
	post(sender, request);
	expect_send(sender, IBV_WC_SUCCESS);
}

static void expect_message(struct endpoint *receiver)
{
	expect_receive(receiver, IBV_WC_SUCCESS);
	expect_pattern(receiver->buffer + GRH_BYTES, MESSAGE_BYTES, 1);
}

TEST(a_datagram_qp_is_ready_at_once)
{
	struct rdma_cm_id *id = routed_id(RDMA_PS_UDP, local_host(), 7000);

	assert_int_equal(id->qp_type, IBV_QPT_UD);
	expect_state(add_qp(id), IBV_QPS_RTS);
	assert_int_equal(query_qp(id->qp).qkey, RDMA_UDP_QKEY);
}

static const struct {
	const char *name;
	uint8_t request, reply;
} sizes[] = { { "short", 3, 4 }, { "full", UDP_REQUEST_BYTES, UDP_REPLY_BYTES } };

TEST_EACH(the_reply_leads_to_the_servers_qp, sizes)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_UDP, local_host());
	struct side client = ask(port_of(listener), row->request);
	struct event request = next_request(listener);
	struct endpoint *server = add_qp(request.cm.id);
	struct rdma_conn_param answer = { .private_data = private_data(row->reply),
					  .private_data_len = row->reply };

	expect_private_data(&request, row->request, UDP_REQUEST_BYTES);
	expect_ok(rdma_accept(request.cm.id, &answer));

	struct event reply = expect_cm_event(client.id->channel, RDMA_CM_EVENT_ESTABLISHED);

	expect_private_data(&reply, row->reply, UDP_REPLY_BYTES);
	assert_int_equal(reply.cm.param.ud.qp_num, server->qp->qp_num);
	assert_int_equal(reply.cm.param.ud.qkey, RDMA_UDP_QKEY);
	post_receive(server, MESSAGE_BYTES);
	send_as_told(client.endpoint, reply.cm.param.ud);
	expect_message(server);

	/* There is no connection to establish or to end. */
	destroy_side(client);
	expect_no_cm_event(request.cm.id->channel);
}

TEST(too_much_private_data_is_refused)
{
	struct rdma_conn_param offer = { .private_data = private_data(UDP_REQUEST_BYTES + 1),
					 .private_data_len = UDP_REQUEST_BYTES + 1 };

	expect_errno(rdma_connect(routed_id(RDMA_PS_UDP, local_host(), 7000), &offer), EINVAL);
}

TEST(a_rejection_is_unreachable)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_UDP, local_host());
	struct side client = ask(port_of(listener), 0);

	expect_ok(rdma_reject(next_request(listener).cm.id, private_data(6), 6));

	struct event event = expect_cm_event(client.id->channel, RDMA_CM_EVENT_UNREACHABLE);

	assert_int_equal(event.cm.status, UDP_REJECTED);
	expect_private_data(&event, 6, UDP_REPLY_BYTES);
}

TEST(a_tcp_listener_does_not_answer)
{
	struct side client = ask(port_of(listen_on(RDMA_PS_TCP, local_host())), 0);

	assert_int_equal(expect_cm_event(client.id->channel, RDMA_CM_EVENT_UNREACHABLE).cm.status,
			 UDP_NO_LISTENER);
}

struct member {
	struct side side;
	struct rdma_ud_param group;
};

static struct member join(const char *group, uint32_t flags)
{
	union ip address = ip(group, 0);
	struct side side = { .id = make_id(RDMA_PS_UDP) };
	struct rdma_cm_join_mc_attr_ex attr = {
		.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		.join_flags = flags,
		.addr = &address.any,
	};

	expect_ok(try_bind(side.id, address.any.sa_family == AF_INET ? local_host() : "::1", 0));
	side.endpoint = add_qp(side.id);
	expect_ok(rdma_join_multicast_ex(side.id, &attr, side.endpoint));

	struct event event = expect_cm_event(side.id->channel, RDMA_CM_EVENT_MULTICAST_JOIN);

	assert_ptr_equal(event.cm.param.ud.private_data, side.endpoint);
	assert_int_equal(event.cm.param.ud.qp_num, 0xffffff);
	assert_int_equal(event.cm.param.ud.qkey, RDMA_UDP_QKEY);
	post_receive(side.endpoint, MESSAGE_BYTES);
	return (struct member){ side, event.cm.param.ud };
}

static int try_leave(struct member member, const char *group)
{
	union ip address = ip(group, 0);

	return rdma_leave_multicast(member.side.id, &address.any);
}

static const struct {
	const char *name, *group, *other;
} groups[] = { { "IPv4", GROUP, "239.1.2.4" }, { "IPv6", "ff05::1:3", "ff05::1:4" } };

TEST_EACH(a_group_reaches_its_full_members_only, groups)
{
	struct member first = join(row->group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	struct member second = join(row->group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	struct member gone = join(row->group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	struct member stranger = join(row->other, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	struct member sender = join(row->group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);

	expect_ok(try_leave(gone, row->group));
	send_as_told(sender.side.endpoint, sender.group);
	expect_message(first.side.endpoint);
	expect_message(second.side.endpoint);
	expect_no_completion(gone.side.endpoint->recv_cq);
	expect_no_completion(stranger.side.endpoint->recv_cq);
	expect_no_completion(sender.side.endpoint->recv_cq);

	expect_errno(try_leave(gone, row->group), EADDRNOTAVAIL);
	expect_ok(try_leave(first, row->group));
	expect_ok(try_leave(second, row->group));
	expect_ok(try_leave(stranger, row->other));
	expect_ok(try_leave(sender, row->group));
}

TEST(joining_needs_a_datagram_id_with_a_device)
{
	union ip group = ip(GROUP, 0);
	struct rdma_cm_id *connected = make_id(RDMA_PS_TCP);

	expect_errno(rdma_join_multicast(make_id(RDMA_PS_UDP), &group.any, NULL), EINVAL);
	expect_ok(try_bind(connected, local_host(), 0));
	expect_errno(rdma_join_multicast(connected, &group.any, NULL), EINVAL);
}

TEST(leaving_takes_back_the_join_event)
{
	union ip group = ip(GROUP, 0);
	struct rdma_cm_id *id = make_id(RDMA_PS_UDP);

	expect_ok(try_bind(id, local_host(), 0));
	expect_ok(rdma_join_multicast(id, &group.any, NULL));
	REQUIRE(readable_within(id->channel->fd, PATIENCE_MS));
	expect_ok(rdma_leave_multicast(id, &group.any));
	expect_no_cm_event(id->channel);
}
