#include "cm/cm.h"

#include <sys/mman.h>

enum {
	DEPTH = 16,
	BUFFER_BYTES = 16384,
};

const struct rdma_conn_param usual_parameters = {
	.responder_resources = 1,
	.initiator_depth = 1,
	.retry_count = 7,
	.rnr_retry_count = 7,
};

const char *local_host(void)
{
	const char *host = getenv("TEST_ADDRESS");

	return host ? host : "127.0.0.1";
}

union ip ip(const char *host, uint16_t port)
{
	union ip address = { .v6 = { .sin6_port = htons(port) } };
	bool v6 = strchr(host, ':');
	void *bytes = v6 ? (void *)&address.v6.sin6_addr : &address.v4.sin_addr;

	address.any.sa_family = v6 ? AF_INET6 : AF_INET;
	REQUIRE(inet_pton(address.any.sa_family, host, bytes) == 1);
	return address;
}

uint16_t port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

static bool take_event(struct rdma_event_channel *channel, int milliseconds, struct event *copy)
{
	do {
		struct rdma_cm_event *event;

		if (!readable_within(channel->fd, milliseconds))
			return false;
		expect_ok(rdma_get_cm_event(channel, &event));
		*copy = (struct event){ .cm = *event };
		if (event->param.conn.private_data_len) {
			copy->length = event->param.conn.private_data_len;
			memcpy(copy->data, event->param.conn.private_data, copy->length);
		}
		expect_ok(rdma_ack_cm_event(event));
	} while (copy->cm.event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
	if (copy->cm.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		own_id(copy->cm.id);
	return true;
}

struct event expect_cm_event_at(const char *file, int line, struct rdma_event_channel *channel,
				enum rdma_cm_event_type type)
{
	struct event event;

	if (!take_event(channel, PATIENCE_MS, &event))
		fail_at(file, line, "%s never came", rdma_event_str(type));
	if (event.cm.event != type)
		fail_at(file, line, "%s with status %d came instead of %s",
			rdma_event_str(event.cm.event), event.cm.status, rdma_event_str(type));
	return event;
}

struct event next_cm_event(struct rdma_event_channel *channel)
{
	struct event event;

	if (!take_event(channel, PATIENCE_MS, &event))
		FAIL("no event came");
	return event;
}

void expect_no_cm_event_at(const char *file, int line, struct rdma_event_channel *channel)
{
	struct event event;

	if (take_event(channel, QUIET_MS, &event))
		fail_at(file, line, "unexpected %s", rdma_event_str(event.cm.event));
}

void expect_errno_at(const char *file, int line, int result, int error)
{
	if (result != (error ? -1 : 0) || (error && errno != error))
		fail_at(file, line, "returned %d with errno %d (%s); expected errno %d", result,
			errno, strerror(errno), error);
}

void *private_data(size_t length)
{
	void *data = heap_memory(length + !length);

	fill_pattern(data, length, length);
	return data;
}

void expect_private_data(const struct event *event, size_t sent, size_t room)
{
	assert_int_equal(event->length, room);
	expect_pattern(event->data, sent, sent);
	expect_filled(event->data + sent, room - sent, 0);
}

void expect_address(const struct sockaddr *actual, union ip expected)
{
	const union ip *address = (const union ip *)actual;

	assert_int_equal(actual->sa_family, expected.any.sa_family);
	assert_int_equal(ntohs(address->v4.sin_port), ntohs(expected.v4.sin_port));
	if (actual->sa_family == AF_INET)
		assert_int_equal(address->v4.sin_addr.s_addr, expected.v4.sin_addr.s_addr);
	else
		REQUIRE(IN6_ARE_ADDR_EQUAL(&address->v6.sin6_addr, &expected.v6.sin6_addr));
}

static int dispose_event_channel(void *channel)
{
	rdma_destroy_event_channel(channel);
	return 0;
}

struct rdma_event_channel *make_channel(void)
{
	return defer(dispose_event_channel, rdma_create_event_channel());
}

static int dispose_id(void *id)
{
	return rdma_destroy_id(id) ? errno : 0;
}

struct rdma_cm_id *own_id(struct rdma_cm_id *id)
{
	return defer(dispose_id, id);
}

struct rdma_cm_id *make_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	expect_ok(rdma_create_id(make_channel(), &id, NULL, space));
	return own_id(id);
}

int try_bind(struct rdma_cm_id *id, const char *host, uint16_t port)
{
	union ip address = ip(host, port);

	return rdma_bind_addr(id, &address.any);
}

int try_resolve(struct rdma_cm_id *id, const char *host, uint16_t port)
{
	union ip address = ip(host, port);

	return rdma_resolve_addr(id, NULL, &address.any, RESOLVE_MS);
}

int set_flag(struct rdma_cm_id *id, int option, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

struct rdma_cm_id *listen_on(enum rdma_port_space space, const char *host)
{
	struct rdma_cm_id *id = make_id(space);

	expect_ok(try_bind(id, host, 0));
	expect_ok(rdma_listen(id, 0));
	return id;
}

void resolve(struct rdma_cm_id *id, const char *host, uint16_t port)
{
	expect_ok(try_resolve(id, host, port));
	expect_cm_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	expect_ok(rdma_resolve_route(id, RESOLVE_MS));
	expect_cm_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

struct rdma_cm_id *resolving_on(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;

	expect_ok(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	expect_ok(try_resolve(own_id(id), local_host(), 7000));
	REQUIRE(readable_within(channel->fd, PATIENCE_MS));
	return id;
}

struct rdma_cm_id *routed_id(enum rdma_port_space space, const char *host, uint16_t port)
{
	struct rdma_cm_id *id = make_id(space);

	resolve(id, host, port);
	return id;
}

static int dispose_cm_qp(void *endpoint)
{
	rdma_destroy_qp(((struct endpoint *)endpoint)->qp->qp_context);
	return 0;
}

struct endpoint *add_qp(struct rdma_cm_id *id)
{
	struct endpoint *endpoint = heap_memory(sizeof(*endpoint));

	REQUIRE(id->verbs);
	endpoint->context = id->verbs;
	endpoint->pd = make_pd(id->verbs);
	endpoint->size = BUFFER_BYTES;
	endpoint->buffer = map_memory(BUFFER_BYTES, MAP_PRIVATE);
	endpoint->mr = make_mr(endpoint->pd, endpoint->buffer, BUFFER_BYTES, FULL_ACCESS);
	endpoint->send_cq = make_cq(id->verbs, DEPTH);
	endpoint->recv_cq = make_cq(id->verbs, DEPTH);

	struct ibv_qp_init_attr init = {
		.qp_context = id,
		.send_cq = endpoint->send_cq,
		.recv_cq = endpoint->recv_cq,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.qp_type = id->qp_type,
	};

	expect_ok(rdma_create_qp(id, endpoint->pd, &init));
	endpoint->qp = id->qp;
	endpoint->cap = init.cap;
	return defer(dispose_cm_qp, endpoint);
}

void destroy_side(struct side side)
{
	release(side.endpoint);
	release(side.id);
}

struct event next_request(struct rdma_cm_id *listener)
{
	struct rdma_event_channel *channel = make_channel();
	struct event request = expect_cm_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);

	expect_ok(rdma_migrate_id(request.cm.id, channel));
	return request;
}

struct side start_connecting(const char *host, uint16_t port, const struct rdma_conn_param *offer)
{
	struct rdma_conn_param parameters = offer ? *offer : usual_parameters;
	struct side client = { .id = routed_id(RDMA_PS_TCP, host, port) };

	client.endpoint = add_qp(client.id);
	expect_ok(rdma_connect(client.id, &parameters));
	return client;
}

struct side connect_to_port(const char *host, uint16_t port)
{
	struct side client = start_connecting(host, port, NULL);

	expect_cm_event(client.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	return client;
}

struct side start_accepting(struct rdma_cm_id *listener)
{
	struct rdma_conn_param parameters = usual_parameters;
	struct side server = { .id = next_request(listener).cm.id };

	server.endpoint = add_qp(server.id);
	expect_ok(rdma_accept(server.id, &parameters));
	return server;
}

struct side accept_next(struct rdma_cm_id *listener)
{
	struct side server = start_accepting(listener);

	expect_cm_event(server.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	return server;
}

struct connection requested_of(struct rdma_cm_id *listener, const char *host,
			       const struct rdma_conn_param *offer)
{
	struct connection connection = { .listener = listener };

	connection.client = start_connecting(host, port_of(listener), offer);
	connection.request = next_request(listener);
	connection.server.id = connection.request.cm.id;
	connection.server.endpoint = add_qp(connection.server.id);
	introduce(connection.client.endpoint, connection.server.endpoint);
	return connection;
}

struct connection requested(const struct rdma_conn_param *offer)
{
	return requested_of(listen_on(RDMA_PS_TCP, local_host()), local_host(), offer);
}

void establish(struct connection *connection, const struct rdma_conn_param *answer)
{
	struct rdma_conn_param parameters = answer ? *answer : usual_parameters;

	expect_ok(rdma_accept(connection->server.id, &parameters));
	connection->reply =
		expect_cm_event(connection->client.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	expect_cm_event(connection->server.id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

struct connection established(void)
{
	struct connection connection = requested(NULL);

	establish(&connection, NULL);
	return connection;
}

struct connection expect_service(struct rdma_cm_id *listener, const char *host)
{
	struct connection connection = requested_of(listener, host, NULL);

	establish(&connection, NULL);
	expect_delivery(connection.client.endpoint, connection.server.endpoint);
	expect_delivery(connection.server.endpoint, connection.client.endpoint);
	return connection;
}

void expect_rejection(struct rdma_cm_id *id, int reason)
{
	assert_int_equal(expect_cm_event(id->channel, RDMA_CM_EVENT_REJECTED).cm.status, reason);
}

void introduce(struct endpoint *a, struct endpoint *b)
{
	a->remote = endpoint_address(b);
	b->remote = endpoint_address(a);
}
