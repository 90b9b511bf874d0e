/* Ids, channels and connections that last until the test ends, or until release(). */
#pragma once

#include "support/harness.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

enum {
	/* The room for private data in each message, which always arrives whole. */
	REQUEST_BYTES = 56,
	REPLY_BYTES = 196,
	REJECT_BYTES = 148,
	UDP_REQUEST_BYTES = 180,
	UDP_REPLY_BYTES = 136,

	REASON_TIMEOUT = 4,
	REASON_NO_LISTENER = 8,
	REASON_CONSUMER = 28,
	UDP_NO_LISTENER = 1,
	UDP_REJECTED = 2,

	RESOLVE_MS = 2000,
};

union ip {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* 127.0.0.1, or TEST_ADDRESS for a device that does not serve loopback. */
const char *local_host(void);
union ip ip(const char *host, uint16_t port);
uint16_t port_of(struct rdma_cm_id *id);

/* An acknowledged event, with a copy of its private data. */
struct event {
	struct rdma_cm_event cm;
	uint8_t data[256];
	size_t length;
};

/* These pass over TIMEWAIT_EXIT, which comes when it likes. A request's new id is owned. */
#define expect_cm_event(channel, type) expect_cm_event_at(HERE, channel, type)
#define expect_no_cm_event(channel) expect_no_cm_event_at(HERE, channel)
struct event expect_cm_event_at(const char *file, int line, struct rdma_event_channel *channel,
				enum rdma_cm_event_type type);
void expect_no_cm_event_at(const char *file, int line, struct rdma_event_channel *channel);

/* The same, of any type. */
struct event next_cm_event(struct rdma_event_channel *channel);

/* For calls that return -1 and set errno. */
#define expect_errno(call, error) (errno = 0, expect_errno_at(HERE, call, error))
#define expect_ok(call) expect_errno(call, 0)
void expect_errno_at(const char *file, int line, int result, int error);

/* The data must be `sent` bytes of pattern number `sent`, and then zeros up to `room`. */
void expect_private_data(const struct event *event, size_t sent, size_t room);
void *private_data(size_t length);
void expect_address(const struct sockaddr *actual, union ip expected);

struct rdma_event_channel *make_channel(void);
struct rdma_cm_id *own_id(struct rdma_cm_id *id);

/* Each of these ids has a channel of its own. */
struct rdma_cm_id *make_id(enum rdma_port_space space);
struct rdma_cm_id *listen_on(enum rdma_port_space space, const char *host);
struct rdma_cm_id *resolving_on(struct rdma_event_channel *channel); /* its event is waiting */
struct rdma_cm_id *routed_id(enum rdma_port_space space, const char *host, uint16_t port);

int try_bind(struct rdma_cm_id *id, const char *host, uint16_t port);
int try_resolve(struct rdma_cm_id *id, const char *host, uint16_t port);
void resolve(struct rdma_cm_id *id, const char *host, uint16_t port);
int set_flag(struct rdma_cm_id *id, int option, int value);

/* Gives the id a QP with rdma_create_qp(). release() of the endpoint destroys it. */
struct endpoint *add_qp(struct rdma_cm_id *id);

/* Waits for a request, and moves its id to a channel of its own. */
struct event next_request(struct rdma_cm_id *listener);

struct side {
	struct rdma_cm_id *id;
	struct endpoint *endpoint;
};

struct connection {
	struct rdma_cm_id *listener;
	struct side client, server;
	struct event request, reply;
};

extern const struct rdma_conn_param usual_parameters;

/* The steps of a connection. NULL stands for the usual parameters. */
struct side start_connecting(const char *host, uint16_t port, const struct rdma_conn_param *offer);
struct side connect_to_port(const char *host, uint16_t port);
struct side start_accepting(struct rdma_cm_id *listener);
struct side accept_next(struct rdma_cm_id *listener);
struct connection requested_of(struct rdma_cm_id *listener, const char *host,
			       const struct rdma_conn_param *offer);
struct connection requested(const struct rdma_conn_param *offer);
void establish(struct connection *connection, const struct rdma_conn_param *answer);
struct connection established(void);
void destroy_side(struct side side);

/* Connects to the listener at `host`, and sends a message each way. */
struct connection expect_service(struct rdma_cm_id *listener, const char *host);
void expect_rejection(struct rdma_cm_id *id, int reason);

/* Lets each endpoint name the other's buffer. */
void introduce(struct endpoint *a, struct endpoint *b);
