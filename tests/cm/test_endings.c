/* Ids that are destroyed at each stage, peers that are killed, and forked children. */
#include "cm/cm.h"

#include <sys/wait.h>
#include <unistd.h>

TEST(destroying_a_request_rejects_it)
{
	struct connection c = requested(NULL);

	destroy_side(c.server);
	expect_rejection(c.client.id, REASON_CONSUMER);
}

TEST(destroying_a_listener_rejects_the_requests_that_wait)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_event_channel *channel = listener->channel;
	struct side client = start_connecting(local_host(), port_of(listener), NULL);

	REQUIRE(readable_within(channel->fd, PATIENCE_MS));
	release(listener);
	expect_rejection(client.id, REASON_CONSUMER);
	expect_no_cm_event(channel);
}

TEST(a_request_that_was_taken_outlives_its_listener)
{
	struct connection c = requested(NULL);

	release(c.listener);
	establish(&c, NULL);
	expect_delivery(c.client.endpoint, c.server.endpoint);
}

TEST(destroying_a_connecting_client_withdraws_its_request)
{
	struct connection c = requested(NULL);

	destroy_side(c.client);
	/* The server gets no event. A later request's shows that it has had the message. */
	requested_of(c.listener, local_host(), NULL);
	expect_no_cm_event(c.server.id->channel);
	expect_errno(rdma_accept(c.server.id, NULL), EINVAL);
}

TEST(destroying_a_connected_client_disconnects)
{
	struct connection c = established();

	destroy_side(c.client);
	expect_cm_event(c.server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_ok(rdma_disconnect(c.server.id));
}

TEST(destroying_a_connected_server_disconnects)
{
	struct connection c = established();

	destroy_side(c.server);
	expect_cm_event(c.client.id->channel, RDMA_CM_EVENT_DISCONNECTED);
}

TEST(destroying_an_id_answers_a_disconnection)
{
	struct connection c = established();

	expect_ok(rdma_disconnect(c.client.id));
	expect_cm_event(c.server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	destroy_side(c.server);
	expect_cm_event(c.client.id->channel, RDMA_CM_EVENT_DISCONNECTED);
}

enum stage {
	LISTENING,
	REQUESTED,
	CONNECTED,
};

static void serve_until(struct peer *parent, const void *argument)
{
	enum stage stage = *(const enum stage *)argument;
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	peer_tell(parent, port_of(listener));
	if (stage == REQUESTED)
		next_request(listener);
	if (stage == CONNECTED)
		accept_next(listener);
	peer_sync(parent);
	peer_linger(parent);
}

static void expect_port_to_come_free(uint16_t port)
{
	struct rdma_cm_id *listener = make_id(RDMA_PS_TCP);

	expect_ok(try_bind(listener, local_host(), port));
	expect_ok(rdma_listen(listener, 0));
	expect_service(listener, local_host());
}

TEST(a_killed_listener_refuses_and_frees_its_port)
{
	struct peer *server = peer_start(serve_until, &(enum stage){ LISTENING });
	uint16_t port = peer_hear(server);

	peer_sync(server);
	expect_errno(try_bind(make_id(RDMA_PS_TCP), local_host(), port), EADDRINUSE);
	peer_kill(server);
	expect_rejection(start_connecting(local_host(), port, NULL).id, REASON_NO_LISTENER);
	expect_port_to_come_free(port);
}

TEST(a_server_killed_before_it_answers_rejects)
{
	struct peer *server = peer_start(serve_until, &(enum stage){ REQUESTED });
	struct side client = start_connecting(local_host(), peer_hear(server), NULL);

	peer_sync(server);
	peer_kill(server);
	expect_rejection(client.id, REASON_CONSUMER);
}

TEST(a_killed_server_disconnects_and_frees_its_port)
{
	struct peer *server = peer_start(serve_until, &(enum stage){ CONNECTED });
	uint16_t port = peer_hear(server);
	struct side client = connect_to_port(local_host(), port);

	peer_sync(server);
	peer_kill(server);
	expect_port_to_come_free(port);
	expect_cm_event(client.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_ok(rdma_disconnect(client.id));
	expect_no_cm_event(client.id->channel);
}

TEST(a_server_killed_while_we_disconnect_still_disconnects)
{
	struct peer *server = peer_start(serve_until, &(enum stage){ CONNECTED });
	struct side client = connect_to_port(local_host(), peer_hear(server));

	peer_sync(server);
	peer_stop(server);
	expect_ok(rdma_disconnect(client.id));
	peer_kill(server);
	expect_cm_event(client.id->channel, RDMA_CM_EVENT_DISCONNECTED);
}

/* On the wire a process gets the host's socket from one that has it, and that one must run. */
static void join_before_stop(void)
{
	open_device(0);
}

TEST(a_stopped_server_is_not_taken_for_dead)
{
	struct peer *server = peer_start(serve_until, &(enum stage){ CONNECTED });
	uint16_t port = peer_hear(server);

	join_before_stop();
	peer_stop(server);

	struct side client = start_connecting(local_host(), port, NULL);

	expect_no_cm_event(client.id->channel);
	peer_continue(server);
	expect_cm_event(client.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	peer_sync(server);
}

static void call_until(struct peer *parent, const void *argument)
{
	uint16_t port = peer_hear(parent);

	if (*(const enum stage *)argument == CONNECTED)
		connect_to_port(local_host(), port);
	else
		start_connecting(local_host(), port, NULL);
	peer_linger(parent);
}

TEST(a_killed_client_disconnects_and_frees_its_port)
{
	struct peer *client = peer_start(call_until, &(enum stage){ CONNECTED });
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	peer_tell(client, port_of(listener));

	struct side server = accept_next(listener);

	peer_kill(client);
	expect_cm_event(server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_port_to_come_free(ntohs(rdma_get_dst_port(server.id)));
}

TEST(a_client_killed_while_it_waits_withdraws_its_request)
{
	struct peer *client = peer_start(call_until, &(enum stage){ REQUESTED });
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	peer_tell(client, port_of(listener));

	struct rdma_cm_id *id = next_request(listener).cm.id;

	peer_kill(client);
	/* The death shows only in that the id no longer has a peer to describe. */
	for (int waited = 0, mask;
	     !rdma_init_qp_attr(id, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, &mask);
	     waited += 10)
		REQUIRE(!readable_within(id->channel->fd, 10) && waited < PATIENCE_MS);
	expect_no_cm_event(id->channel);
	expect_errno(rdma_accept(id, NULL), EINVAL);
}

TEST(a_client_killed_before_it_takes_the_reply_rejects_it)
{
	struct peer *client = peer_start(call_until, &(enum stage){ REQUESTED });
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	peer_tell(client, port_of(listener));

	struct side server = start_accepting(listener);

	peer_kill(client);
	expect_cm_event(server.id->channel, RDMA_CM_EVENT_REJECTED);
}

static void send_one_message(struct peer *parent, const void *port)
{
	struct side client = connect_to_port(local_host(), *(const uint16_t *)port);

	(void)parent;
	fill_pattern(client.endpoint->buffer, 100, 1);
	post_op(client.endpoint, IBV_WR_SEND, 100);
	expect_send(client.endpoint, IBV_WC_SUCCESS);
}

TEST(a_forked_child_connects_and_leaves_its_parents_ids_alone)
{
	struct connection c = established();
	uint16_t port = port_of(c.listener);
	struct peer *child = peer_start(send_one_message, &port);
	struct side server = accept_next(c.listener);

	post_receive(server.endpoint, 100);
	expect_receive(server.endpoint, IBV_WC_SUCCESS);
	expect_pattern(server.endpoint->buffer, 100, 1);
	peer_join(child);
	expect_cm_event(server.id->channel, RDMA_CM_EVENT_DISCONNECTED);

	expect_no_cm_event(c.client.id->channel);
	expect_delivery(c.client.endpoint, c.server.endpoint);
	expect_service(c.listener, local_host());
}

static void linger(struct peer *parent, const void *argument)
{
	(void)argument;
	peer_sync(parent);
	peer_linger(parent);
}

TEST(a_forked_child_does_not_hold_a_port_that_its_parent_gave_up)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	uint16_t port = port_of(listener);

	peer_sync(peer_start(linger, NULL));
	release(listener);
	expect_port_to_come_free(port);
}

TEST(a_killed_childs_qp_dies_though_its_parent_opened_the_device)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct peer *client = peer_start(call_until, &(enum stage){ CONNECTED });
	uint8_t timeout = 8;

	expect_ok(
		rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	peer_tell(client, port_of(listener));

	struct side server = accept_next(listener);

	peer_kill(client);
	expect_cm_event(server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	post_op(server.endpoint, IBV_WR_RDMA_WRITE, 0);
	expect_send(server.endpoint, IBV_WC_RETRY_EXC_ERR);
}

/* As a daemon does. Nothing joins the child, so its death would show as a missing event. */
static void serve_as_an_orphan(struct peer *test, const void *argument)
{
	int count;

	(void)argument;
	rdma_free_devices(rdma_get_devices(&count));
	if (fork())
		return;
	peer_sync(test);

	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	peer_tell(test, port_of(listener));

	struct side server = accept_next(listener);

	post_op(server.endpoint, IBV_WR_SEND, 8);
	expect_send(server.endpoint, IBV_WC_SUCCESS);
	peer_sync(test);
	_exit(0);
}

TEST(a_child_serves_after_its_parent_has_gone)
{
	struct peer *parent = peer_start(serve_as_an_orphan, NULL);
	siginfo_t end;

	expect_ok(waitid(P_PID, peer_pid(parent), &end, WEXITED | WNOWAIT));
	peer_sync(parent);

	struct side client = connect_to_port(local_host(), peer_hear(parent));

	post_receive(client.endpoint, 8);
	expect_receive(client.endpoint, IBV_WC_SUCCESS);
	peer_sync(parent);
}

TEST(the_end_of_timewait_is_announced)
{
	struct connection c = established();
	struct rdma_cm_event *event;

	expect_ok(rdma_disconnect(c.client.id));
	expect_cm_event(c.server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_ok(rdma_disconnect(c.server.id));
	expect_ok(rdma_get_cm_event(c.server.id->channel, &event));

	enum rdma_cm_event_type type = event->event;

	expect_ok(rdma_ack_cm_event(event));
	assert_int_equal(type, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

enum {
	CROWD = 600
};

static void reject_a_crowd(struct peer *parent, const void *argument)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	(void)argument;
	peer_tell(parent, port_of(listener));
	for (int i = 0; i < CROWD; i++)
		release(expect_cm_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).cm.id);
	peer_linger(parent);
}

TEST(a_crowd_of_requests_waits_for_a_stopped_server)
{
	struct peer *server = peer_start(reject_a_crowd, NULL);
	struct rdma_event_channel *channel = make_channel();
	uint16_t port = peer_hear(server);
	struct rdma_cm_id *id = NULL;

	join_before_stop();
	peer_stop(server);
	for (int i = 0; i < CROWD; i++) {
		expect_ok(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		resolve(own_id(id), local_host(), port);
		expect_ok(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 100 + i }));
	}
	peer_continue(server);
	for (int i = 0; i < CROWD; i++)
		expect_rejection(id, REASON_CONSUMER);
}
