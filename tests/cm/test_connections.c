/* Connecting, accepting, rejecting and disconnecting in the TCP port space. */
#include "cm/cm.h"

TEST(resolving_gives_a_device_a_source_and_a_path)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	assert_null(id->verbs);
	assert_int_equal(id->qp_type, IBV_QPT_RC);
	expect_ok(try_resolve(id, local_host(), 7000));

	struct event event = expect_cm_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);

	assert_ptr_equal(event.cm.id, id);
	assert_int_equal(event.cm.status, 0);
	assert_non_null(id->verbs);
	assert_int_equal(id->port_num, PORT);
	assert_int_not_equal(port_of(id), 0);
	expect_address(rdma_get_local_addr(id), ip(local_host(), port_of(id)));
	expect_address(rdma_get_peer_addr(id), ip(local_host(), 7000));
	assert_int_equal(ntohs(rdma_get_dst_port(id)), 7000);

	expect_ok(rdma_resolve_route(id, RESOLVE_MS));
	expect_cm_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	assert_int_equal(id->route.num_paths, 1);
	assert_in_range(id->route.path_rec->mtu, IBV_MTU_256, IBV_MTU_4096);
	assert_memory_equal(&id->route.path_rec->dgid, &id->route.addr.addr.ibaddr.dgid, 16);
}

TEST(a_request_brings_a_new_id_that_knows_both_ends)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, "0.0.0.0");

	listener->context = &listener;

	struct connection c = requested_of(listener, local_host(), NULL);

	assert_ptr_equal(c.request.cm.listen_id, listener);
	assert_ptr_not_equal(c.server.id, listener);
	assert_ptr_equal(c.server.id->context, &listener);
	assert_ptr_equal(c.server.id->verbs, c.client.id->verbs);
	assert_int_equal(c.server.id->ps, RDMA_PS_TCP);
	assert_int_equal(c.server.id->route.num_paths, 1);
	assert_int_equal(c.request.cm.param.conn.qp_num, c.client.id->qp->qp_num);
	expect_address(rdma_get_local_addr(c.server.id), ip(local_host(), port_of(listener)));
	expect_address(rdma_get_peer_addr(c.server.id), ip(local_host(), port_of(c.client.id)));
}

TEST(each_step_moves_the_qps)
{
	struct connection c = requested(NULL);
	struct rdma_conn_param answer = usual_parameters;

	expect_state(c.client.endpoint, IBV_QPS_INIT);
	expect_state(c.server.endpoint, IBV_QPS_INIT);
	expect_no_cm_event(c.client.id->channel);

	expect_ok(rdma_accept(c.server.id, &answer));
	expect_state(c.server.endpoint, IBV_QPS_RTS);
	expect_cm_event(c.client.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	expect_state(c.client.endpoint, IBV_QPS_RTS);
	assert_int_equal(expect_cm_event(c.server.id->channel, RDMA_CM_EVENT_ESTABLISHED).length,
			 0);

	struct ibv_qp_attr client = query_qp(c.client.id->qp), server = query_qp(c.server.id->qp);

	assert_int_equal(client.dest_qp_num, c.server.id->qp->qp_num);
	assert_int_equal(server.dest_qp_num, c.client.id->qp->qp_num);
	assert_int_equal(client.sq_psn, server.rq_psn);
	assert_int_equal(client.rq_psn, server.sq_psn);
	assert_int_equal(client.path_mtu, server.path_mtu);
}

static const struct {
	const char *name;
	enum ibv_wr_opcode opcode;
} one_sided[] = {
	{ "write", IBV_WR_RDMA_WRITE },
	{ "read", IBV_WR_RDMA_READ },
	{ "atomic", IBV_WR_ATOMIC_FETCH_AND_ADD },
};

TEST_EACH(a_connection_allows_both_sides, one_sided)
{
	struct connection c = established();

	post_op(c.client.endpoint, row->opcode, 8);
	expect_send(c.client.endpoint, IBV_WC_SUCCESS);
	post_op(c.server.endpoint, row->opcode, 8);
	expect_send(c.server.endpoint, IBV_WC_SUCCESS);
}

TEST(without_responder_resources_reads_are_not_allowed)
{
	struct connection c = requested(&(struct rdma_conn_param){ 0 });

	establish(&c, &(struct rdma_conn_param){ 0 });
	assert_int_equal(query_qp(c.server.id->qp).qp_access_flags & REMOTE_ACCESS,
			 IBV_ACCESS_REMOTE_WRITE);
}

static const struct {
	const char *name;
	uint8_t request, reply, reject;
} sizes[] = {
	{ "none", 0, 0, 0 },
	{ "short", 5, 1, 9 },
	{ "full", REQUEST_BYTES, REPLY_BYTES, REJECT_BYTES },
};

static struct rdma_conn_param carrying(uint8_t length)
{
	struct rdma_conn_param parameters = usual_parameters;

	parameters.private_data = length ? private_data(length) : NULL;
	parameters.private_data_len = length;
	return parameters;
}

TEST_EACH(private_data_arrives_padded, sizes)
{
	struct rdma_conn_param offer = carrying(row->request), answer = carrying(row->reply);
	struct connection c = requested(&offer);

	expect_private_data(&c.request, row->request, REQUEST_BYTES);
	establish(&c, &answer);
	expect_private_data(&c.reply, row->reply, REPLY_BYTES);
}

TEST_EACH(a_rejection_carries_private_data, sizes)
{
	struct connection c = requested(NULL);

	expect_ok(rdma_reject(c.server.id, carrying(row->reject).private_data, row->reject));

	struct event event = expect_cm_event(c.client.id->channel, RDMA_CM_EVENT_REJECTED);

	assert_int_equal(event.cm.status, REASON_CONSUMER);
	expect_private_data(&event, row->reject, REJECT_BYTES);
	expect_state(c.client.endpoint, IBV_QPS_ERR);
	expect_no_cm_event(c.server.id->channel);
	expect_service(c.listener, local_host());
}

TEST(too_much_private_data_is_refused)
{
	struct rdma_conn_param offer = carrying(REQUEST_BYTES + 1);
	struct rdma_conn_param answer = carrying(REPLY_BYTES + 1);
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, local_host(), 7000);

	add_qp(id);
	expect_errno(rdma_connect(id, &offer), EINVAL);
	expect_errno(rdma_accept(requested(NULL).server.id, &answer), EINVAL);
	expect_errno(rdma_reject(requested(NULL).server.id, answer.private_data, REJECT_BYTES + 1),
		     EINVAL);
}

TEST(each_side_sees_the_read_depths_from_its_own_end)
{
	struct connection c = requested(
		&(struct rdma_conn_param){ .responder_resources = 4, .initiator_depth = 8 });

	assert_int_equal(c.request.cm.param.conn.responder_resources, 8);
	assert_int_equal(c.request.cm.param.conn.initiator_depth, 4);
	establish(&c, &(struct rdma_conn_param){ .responder_resources = 2, .initiator_depth = 1 });
	assert_int_equal(c.reply.cm.param.conn.responder_resources, 1);
	assert_int_equal(c.reply.cm.param.conn.initiator_depth, 2);
	assert_int_equal(query_qp(c.client.id->qp).max_rd_atomic, 2);
	assert_int_equal(query_qp(c.client.id->qp).max_dest_rd_atomic, 1);
	assert_int_equal(query_qp(c.server.id->qp).max_rd_atomic, 1);
	assert_int_equal(query_qp(c.server.id->qp).max_dest_rd_atomic, 2);
}

TEST(accepting_without_parameters_grants_what_was_asked)
{
	struct connection c = requested(
		&(struct rdma_conn_param){ .responder_resources = 4, .initiator_depth = 8 });

	expect_ok(rdma_accept(c.server.id, NULL));
	expect_cm_event(c.client.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(query_qp(c.client.id->qp).max_rd_atomic, 8);
	assert_int_equal(query_qp(c.client.id->qp).max_dest_rd_atomic, 4);
}

TEST(read_depths_end_at_the_devices_limits)
{
	struct connection c = requested(&(struct rdma_conn_param){
		.responder_resources = RDMA_MAX_RESP_RES, .initiator_depth = RDMA_MAX_INIT_DEPTH });
	struct ibv_device_attr limits = device_limits(c.client.id->verbs);
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, local_host(), port_of(c.listener));
	struct rdma_conn_param greedy = { .responder_resources = limits.max_qp_rd_atom + 1 };

	assert_int_equal(c.request.cm.param.conn.responder_resources, limits.max_qp_init_rd_atom);
	assert_int_equal(c.request.cm.param.conn.initiator_depth, limits.max_qp_rd_atom);
	add_qp(id);
	expect_errno(rdma_connect(id, &greedy), EINVAL);
	expect_errno(rdma_accept(c.server.id, &greedy), EINVAL);
}

TEST(the_client_sets_both_retry_counts_and_each_side_the_others_rnr_count)
{
	struct connection c = requested(&(struct rdma_conn_param){
		.retry_count = 5, .rnr_retry_count = 3, .flow_control = 1 });

	assert_int_equal(c.request.cm.param.conn.retry_count, 5);
	assert_int_equal(c.request.cm.param.conn.rnr_retry_count, 3);
	assert_int_equal(c.request.cm.param.conn.flow_control, 1);
	establish(&c, &(struct rdma_conn_param){ .retry_count = 1, .rnr_retry_count = 200 });
	assert_int_equal(query_qp(c.client.id->qp).retry_cnt, 5);
	assert_int_equal(query_qp(c.server.id->qp).retry_cnt, 5);
	assert_int_equal(query_qp(c.client.id->qp).rnr_retry, 7);
	assert_int_equal(query_qp(c.server.id->qp).rnr_retry, 3);
}

TEST(options_reach_the_qp)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);
	uint8_t tos = 0x60, timeout = 11;

	expect_ok(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
	expect_ok(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	resolve(id, local_host(), port_of(listener));
	add_qp(id);
	expect_ok(rdma_connect(id, NULL));
	start_accepting(listener);
	expect_cm_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(query_qp(id->qp).timeout, timeout);
	assert_int_equal(query_qp(id->qp).ah_attr.grh.traffic_class, tos);
}

TEST(bad_options_are_refused)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);
	uint8_t byte = 1;

	expect_errno(set_flag(id, RDMA_OPTION_ID_TOS, 1), EINVAL);
	expect_errno(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &byte, 1),
		     EINVAL);
	expect_errno(set_flag(id, 99, 1), ENOSYS);
	expect_errno(rdma_set_option(id, 99, 0, &byte, 1), ENOSYS);
}

static const struct {
	const char *name;
	bool by_client;
} enders[] = { { "client", true }, { "server", false } };

TEST_EACH(disconnecting_flushes_and_tells_both_sides_once, enders)
{
	struct connection c = established();
	struct side first = row->by_client ? c.client : c.server;
	struct side second = row->by_client ? c.server : c.client;

	post_receive(first.endpoint, 8);
	post_receive(second.endpoint, 8);
	expect_ok(rdma_disconnect(first.id));
	expect_state(first.endpoint, IBV_QPS_ERR);
	expect_receive(first.endpoint, IBV_WC_WR_FLUSH_ERR);

	assert_int_equal(expect_cm_event(second.id->channel, RDMA_CM_EVENT_DISCONNECTED).cm.status,
			 0);
	expect_state(second.endpoint, IBV_QPS_RTS);
	expect_ok(rdma_disconnect(second.id));
	expect_receive(second.endpoint, IBV_WC_WR_FLUSH_ERR);

	assert_int_equal(expect_cm_event(first.id->channel, RDMA_CM_EVENT_DISCONNECTED).cm.status,
			 0);
	expect_ok(rdma_disconnect(first.id));
	expect_no_cm_event(first.id->channel);
	expect_no_cm_event(second.id->channel);
}

TEST(both_sides_can_disconnect_at_once)
{
	struct connection c = established();

	expect_ok(rdma_disconnect(c.client.id));
	expect_ok(rdma_disconnect(c.server.id));
	expect_cm_event(c.client.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_cm_event(c.server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_no_cm_event(c.client.id->channel);
	expect_no_cm_event(c.server.id->channel);
}

TEST(nobody_listening_is_a_rejection)
{
	struct rdma_cm_id *bound = make_id(RDMA_PS_TCP);

	expect_ok(try_bind(bound, local_host(), 0));

	uint16_t port = port_of(bound);

	expect_rejection(start_connecting(local_host(), port, NULL).id, REASON_NO_LISTENER);
	release(bound);
	expect_rejection(start_connecting(local_host(), port, NULL).id, REASON_NO_LISTENER);
}

TEST(requests_beyond_the_backlog_are_served_later)
{
	struct rdma_cm_id *listener = make_id(RDMA_PS_TCP);
	struct side clients[3];

	expect_ok(try_bind(listener, local_host(), 0));
	expect_ok(rdma_listen(listener, 2));
	for (size_t i = 0; i < COUNT_OF(clients); i++)
		clients[i] = start_connecting(local_host(), port_of(listener), NULL);
	for (size_t i = 0; i < COUNT_OF(clients); i++)
		start_accepting(listener);
	for (size_t i = 0; i < COUNT_OF(clients); i++)
		expect_cm_event(clients[i].id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

TEST(steps_out_of_order_are_refused)
{
	struct rdma_cm_id *idle = make_id(RDMA_PS_TCP);
	struct rdma_conn_param parameters = usual_parameters;
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct connection c = established();

	expect_errno(rdma_resolve_route(idle, RESOLVE_MS), EINVAL);
	expect_errno(rdma_create_qp(idle, c.client.endpoint->pd, &init), EINVAL);
	expect_errno(rdma_connect(idle, &parameters), EINVAL);
	expect_errno(rdma_reject(idle, NULL, 0), EINVAL);
	expect_errno(try_bind(c.listener, local_host(), 0), EINVAL);
	expect_errno(try_resolve(c.listener, local_host(), 7000), EINVAL);
	expect_errno(rdma_listen(c.client.id, 0), EINVAL);
	expect_errno(rdma_connect(c.client.id, &parameters), EINVAL);
	expect_errno(rdma_create_qp(c.client.id, c.client.endpoint->pd, &init), EINVAL);
	expect_delivery(c.client.endpoint, c.server.endpoint);
}

static void move_own_qp(struct rdma_cm_id *id, struct endpoint *endpoint, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	expect_ok(rdma_init_qp_attr(id, &attr, &mask));
	assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), 0);
}

static void ready_own_qp(struct side side)
{
	move_own_qp(side.id, side.endpoint, IBV_QPS_INIT);
	move_own_qp(side.id, side.endpoint, IBV_QPS_RTR);
	move_own_qp(side.id, side.endpoint, IBV_QPS_RTS);
}

/* Ends with the client having heard the reply, but not having answered it. */
static struct connection replied_with_own_qps(void)
{
	struct connection c = { .listener = listen_on(RDMA_PS_TCP, local_host()) };
	struct rdma_conn_param parameters = carrying(7);

	c.client.id = routed_id(RDMA_PS_TCP, local_host(), port_of(c.listener));
	c.client.endpoint = ENDPOINT(.context = c.client.id->verbs);
	parameters.qp_num = c.client.endpoint->qp->qp_num;
	expect_ok(rdma_connect(c.client.id, &parameters));

	c.server.id = next_request(c.listener).cm.id;
	c.server.endpoint = ENDPOINT(.context = c.server.id->verbs);
	ready_own_qp(c.server);
	parameters.qp_num = c.server.endpoint->qp->qp_num;
	expect_ok(rdma_accept(c.server.id, &parameters));
	c.reply = expect_cm_event(c.client.id->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	return c;
}

TEST(a_user_with_its_own_qp_establishes_by_hand)
{
	struct connection c = replied_with_own_qps();

	expect_private_data(&c.reply, 7, REPLY_BYTES);
	assert_int_equal(c.reply.cm.param.conn.qp_num, c.server.endpoint->qp->qp_num);
	expect_state(c.client.endpoint, IBV_QPS_RESET);
	expect_no_cm_event(c.server.id->channel);

	ready_own_qp(c.client);
	expect_ok(rdma_establish(c.client.id));
	expect_cm_event(c.server.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	expect_no_cm_event(c.client.id->channel);
	expect_delivery(c.client.endpoint, c.server.endpoint);
	expect_delivery(c.server.endpoint, c.client.endpoint);

	expect_ok(rdma_disconnect(c.client.id));
	expect_cm_event(c.server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_state(c.client.endpoint, IBV_QPS_RTS);
}

TEST(a_client_can_reject_the_reply)
{
	struct connection c = replied_with_own_qps();

	expect_ok(rdma_reject(c.client.id, NULL, 0));
	expect_rejection(c.server.id, REASON_CONSUMER);
}

TEST(destroying_a_client_that_has_the_reply_rejects_it)
{
	struct connection c = replied_with_own_qps();

	release(c.client.id);
	expect_rejection(c.server.id, REASON_CONSUMER);
}

TEST(notifying_establishes_ahead_of_the_clients_answer)
{
	struct connection c = replied_with_own_qps();

	expect_ok(rdma_notify(c.server.id, IBV_EVENT_COMM_EST));
	expect_cm_event(c.server.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	expect_ok(rdma_establish(c.client.id));
	expect_no_cm_event(c.server.id->channel);
	expect_errno(rdma_notify(c.server.id, IBV_EVENT_COMM_EST), EISCONN);
}
