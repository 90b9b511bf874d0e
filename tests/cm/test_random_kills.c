/* One side connects and disconnects without end, and is killed at a random moment. */
#include "cm/cm.h"

enum {
	USUAL_KILLS = 4,
	LONGEST_LIFE_NS = 3000000,
};

static bool is_failure(enum rdma_cm_event_type type, bool is_server)
{
	/* The client may die holding its own RTU, which it has received for the host. */
	if (type == RDMA_CM_EVENT_DISCONNECTED)
		return is_server && link_is_wire();
	return type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_UNREACHABLE ||
	       type == RDMA_CM_EVENT_CONNECT_ERROR;
}

/* Returns whether it got as far as being established. It must end in one way or another. */
static bool see_through(struct side side, bool hangs_up)
{
	enum rdma_cm_event_type type = next_cm_event(side.id->channel).cm.event;
	struct rdma_event_channel *channel = side.id->channel;
	bool was_established = type == RDMA_CM_EVENT_ESTABLISHED;

	if (was_established && hangs_up)
		expect_ok(rdma_disconnect(side.id));
	if (was_established)
		expect_cm_event(channel, RDMA_CM_EVENT_DISCONNECTED);
	else if (!is_failure(type, !hangs_up))
		FAIL("the first event is %s", rdma_event_str(type));
	destroy_side(side);
	release(channel);
	return was_established;
}

static bool call(uint16_t port)
{
	return see_through(start_connecting(local_host(), port, NULL), true);
}

static void answer(struct rdma_cm_id *listener)
{
	struct rdma_conn_param parameters = usual_parameters;
	struct side server = { .id = next_request(listener).cm.id };

	server.endpoint = add_qp(server.id);
	/* If the request has been withdrawn, its event is waiting. */
	REQUIRE(!rdma_accept(server.id, &parameters) || errno == EINVAL);
	see_through(server, false);
}

static void call_until_killed(struct peer *parent, const void *port)
{
	random_restart(peer_hear(parent));
	die_after(random_below(LONGEST_LIFE_NS));
	for (;;)
		REQUIRE(call(*(const uint16_t *)port));
}

static void answer_until_killed(struct peer *parent, const void *argument)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	(void)argument;
	peer_tell(parent, port_of(listener));
	random_restart(peer_hear(parent));
	die_after(random_below(LONGEST_LIFE_NS));
	for (;;)
		answer(listener);
}

TEST(a_server_outlives_its_clients)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	const uint16_t port = port_of(listener);

	for (size_t kill = 0; kill < test_length(USUAL_KILLS); kill++) {
		struct peer *client = peer_start(call_until_killed, &port);

		keep_watchdog_away();
		peer_tell(client, kill);
		while (!readable_within(peer_socket(client), 0)) {
			if (readable_within(listener->channel->fd, 1))
				answer(listener);
		}
		peer_kill(client);
	}
	while (readable_within(listener->channel->fd, QUIET_MS))
		answer(listener);
	expect_service(listener, local_host());
}

TEST(a_client_outlives_its_servers)
{
	for (size_t kill = 0; kill < test_length(USUAL_KILLS); kill++) {
		struct peer *server = peer_start(answer_until_killed, NULL);
		uint16_t port = (uint16_t)peer_hear(server);

		keep_watchdog_away();
		peer_tell(server, kill);
		while (call(port))
			;
		WAIT_UNTIL(readable_within(peer_socket(server), 0));
		peer_kill(server);
	}
	expect_service(listen_on(RDMA_PS_TCP, local_host()), local_host());
}
