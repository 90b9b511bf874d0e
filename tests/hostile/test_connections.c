/* How a hostile card orders the connection manager's events with data. */
#include "hostile/litmus.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

enum {
	ROUNDS = 300
};

/* The orders that a round can show. */
enum {
	DATA_BEFORE_ESTABLISHED = 1,
	DISCONNECTED_BEFORE_COMPLETION = 2,
	DISCONNECTED_AFTER_COMPLETION = 4,
	ALL_ORDERS = 7
};

static struct rdma_cm_id *expect_cm_event(struct rdma_event_channel *channel,
					  enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	REQUIRE(readable_within(channel->fd, PATIENCE_MS) && !rdma_get_cm_event(channel, &event));
	assert_int_equal(event->event, type);

	struct rdma_cm_id *id = event->id;

	rdma_ack_cm_event(event);
	return id;
}

static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };
	struct ibv_recv_wr receive = { 0 }, *refused;

	assert_int_equal(rdma_create_qp(id, NULL, &init), 0);
	assert_int_equal(ibv_post_recv(id->qp, &receive, &refused), 0);
}

static void send_nothing(struct rdma_cm_id *id)
{
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *refused;

	assert_int_equal(ibv_post_send(id->qp, &send, &refused), 0);
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	assert_int_equal(rdma_destroy_id(id), 0);
}

static unsigned connect_and_part(struct rdma_cm_id *listener, struct rdma_event_channel *calling)
{
	struct rdma_event_channel *serving = listener->channel;
	struct rdma_cm_id *client, *server;
	unsigned seen = 0;
	struct ibv_wc wc;

	assert_int_equal(rdma_create_id(calling, &client, NULL, RDMA_PS_TCP), 0);
	assert_int_equal(rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 2000), 0);
	expect_cm_event(calling, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_int_equal(rdma_resolve_route(client, 2000), 0);
	expect_cm_event(calling, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(client);
	assert_int_equal(rdma_connect(client, NULL), 0);
	server = expect_cm_event(serving, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(server);
	assert_int_equal(rdma_accept(server, NULL), 0);
	expect_cm_event(calling, RDMA_CM_EVENT_ESTABLISHED);
	send_nothing(client);
	expect_completion(server->recv_cq, IBV_WC_SUCCESS);
	seen |= readable_within(serving->fd, 0) ? 0 : DATA_BEFORE_ESTABLISHED;
	expect_cm_event(serving, RDMA_CM_EVENT_ESTABLISHED);

	/* The server hangs up as soon as it has the message, which must still succeed. */
	assert_int_equal(rdma_disconnect(server), 0);
	if (readable_within(calling->fd, 1) && !ibv_poll_cq(client->send_cq, 1, &wc))
		seen |= DISCONNECTED_BEFORE_COMPLETION;
	else if (!readable_within(calling->fd, 0) && !next_completion(client->send_cq).status &&
		 !readable_within(calling->fd, 0))
		seen |= DISCONNECTED_AFTER_COMPLETION;
	expect_cm_event(calling, RDMA_CM_EVENT_DISCONNECTED);
	assert_int_equal(rdma_disconnect(client), 0);
	expect_cm_event(serving, RDMA_CM_EVENT_DISCONNECTED);
	destroy(client);
	destroy(server);
	return seen;
}

TEST(events_and_data_come_in_every_order)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct rdma_event_channel *serving = rdma_create_event_channel();
	struct rdma_event_channel *calling = rdma_create_event_channel();
	struct rdma_cm_id *listener;
	unsigned seen = 0;

	REQUIRE(serving && calling && !rdma_create_id(serving, &listener, NULL, RDMA_PS_TCP));
	assert_int_equal(rdma_bind_addr(listener, (struct sockaddr *)&address), 0);
	assert_int_equal(rdma_listen(listener, 1), 0);
	for (int round = 0; round < ROUNDS && seen != ALL_ORDERS; round++)
		seen |= connect_and_part(listener, calling);
	assert_int_equal(rdma_destroy_id(listener), 0);
	rdma_destroy_event_channel(serving);
	rdma_destroy_event_channel(calling);
	assert_int_equal(seen, ALL_ORDERS);
}

int main(int argc, char **argv)
{
	return run_hostile_suite(argc, argv, "all");
}
