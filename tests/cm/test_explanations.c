/* What a connection that is not made prints. */
#include <unistd.h>

#include "cm/cm.h"
#include "support/listen.h"

/* A process prints few such lines in a minute, so each case has one of its own. */
#define ALONE(name)                                                      \
	static void name##_body(void);                                   \
	static void name##_peer(struct peer *parent, const void *unused) \
	{                                                                \
		(void)parent;                                            \
		(void)unused;                                            \
		start_listening();                                       \
		name##_body();                                           \
	}                                                                \
	TEST(name)                                                       \
	{                                                                \
		peer_join(peer_start(name##_peer, NULL));                \
	}                                                                \
	static void name##_body(void)

static void expect_no_listener(const char *host, uint16_t port)
{
	expect_rejection(start_connecting(host, port, NULL).id, REASON_NO_LISTENER);
}

ALONE(a_listener_on_another_address_is_pointed_out_once)
{
	uint16_t port = port_of(listen_on(RDMA_PS_TCP, "127.0.0.2"));

	for (int attempt = 0; attempt < 3; attempt++)
		expect_no_listener("127.0.0.1", port);
	expect_line(
		"pid %d (*): REJECTED (status 8) on a connection to 127.0.0.1:%u (PS_TCP): "
		"nobody listens there in fabric *; pid %d (*) listens on 127.0.0.2:%u (PS_TCP)*",
		getpid(), port, getpid(), port);
	assert_int_equal(count_lines(), 1);
}

ALONE(a_listener_in_another_port_space_is_pointed_out)
{
	uint16_t port = port_of(listen_on(RDMA_PS_TCP, "127.0.0.1"));
	struct rdma_cm_id *id = routed_id(RDMA_PS_UDP, "127.0.0.1", port);

	expect_ok(rdma_connect(id, NULL));
	expect_cm_event(id->channel, RDMA_CM_EVENT_UNREACHABLE);
	expect_line(
		"*UNREACHABLE (status 1) * (PS_UDP): nobody * listens on 127.0.0.1:%u (PS_TCP)*",
		port);
}

ALONE(a_rejection_names_the_listener)
{
	struct connection connection = requested(NULL);

	expect_ok(rdma_reject(connection.server.id, NULL, 0));
	expect_rejection(connection.client.id, REASON_CONSUMER);
	expect_line("*REJECTED (status 28) *: the listener, pid %d (*), rejected it*", getpid());
}

static void take_a_request(struct peer *parent, const void *unused)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, "127.0.0.1");

	(void)unused;
	peer_tell(parent, port_of(listener));
	next_request(listener);
	peer_sync(parent);
	peer_linger(parent);
}

ALONE(a_listener_that_dies_is_not_said_to_reject)
{
	struct peer *listener = peer_start(take_a_request, NULL);
	struct side client = start_connecting("127.0.0.1", (uint16_t)peer_hear(listener), NULL);
	pid_t pid = peer_pid(listener);

	peer_sync(listener);
	peer_kill(listener);
	expect_cm_event(client.id->channel, RDMA_CM_EVENT_REJECTED);
	expect_line("*REJECTED *: the listener, pid %d (*), ended before it answered", pid);
}

ALONE(a_full_backlog_is_suspected_when_the_client_gives_up)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, "127.0.0.1");

	expect_ok(rdma_listen(listener, 1));
	start_connecting("127.0.0.1", port_of(listener), NULL);

	struct side late = start_connecting("127.0.0.1", port_of(listener), NULL);

	/* Nothing shows when the request has been repeated, which takes 1.3 s at most. */
	sleep(2);
	destroy_side(late);
	expect_line("*gave up on a connection *: the listener, * most likely its backlog is full*");
}

ALONE(an_address_of_no_host_points_to_netdev)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	expect_ok(try_resolve(id, "198.51.100.77", 9));
	expect_cm_event(id->channel, RDMA_CM_EVENT_ADDR_ERROR);
	expect_line("*ADDR_ERROR * 198.51.100.77:9 *: neither this host nor * only with --netdev");
}

int main(int argc, char **argv)
{
	return run_suite(argc, argv);
}
