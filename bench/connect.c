/*
 * Makes CONNECTIONS connections over loopback between two processes, one after the other, and
 * keeps them all. Prints the connections per second, each from rdma_create_id() to ESTABLISHED.
 */
#include "timing.h"

#include <rdma/rdma_cma.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	RESOLVE_MS = 2000
};

static struct rdma_event_channel *open_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	require(channel, "rdma_create_event_channel");
	return channel;
}

static struct rdma_cm_event next_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;

	require(!rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
	struct rdma_cm_event copy = *event;
	rdma_ack_cm_event(event);
	return copy;
}

static void await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	check(next_event(channel).event == type ? 0 : EPROTO, rdma_event_str(type));
}

static void add_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;

	if (!cq)
		cq = ibv_create_cq(id->verbs, QUEUE_DEPTH, NULL, NULL, 0);
	require(cq, "ibv_create_cq");

	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	require(!rdma_create_qp(id, NULL, &init), "rdma_create_qp");
}

/* Writes its address to `report`, and serves until the client has gone. */
static void serve(int report)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htobe32(INADDR_LOOPBACK) };
	struct rdma_event_channel *channel = open_channel();
	struct rdma_cm_id *listener;

	require(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), "rdma_create_id");
	require(!rdma_bind_addr(listener, (struct sockaddr *)&address), "rdma_bind_addr");
	require(!rdma_listen(listener, 0), "rdma_listen");
	address.sin_port = rdma_get_src_port(listener);
	require(write(report, &address, sizeof(address)) == sizeof(address), "write");
	for (;;) {
		struct rdma_cm_event event = next_event(channel);

		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			add_qp(event.id);
			require(!rdma_accept(event.id, NULL), "rdma_accept");
		} else if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
			return;
		}
	}
}

static void connect_one(struct rdma_event_channel *channel, struct sockaddr_in *server)
{
	struct rdma_cm_id *id;

	require(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	require(!rdma_resolve_addr(id, NULL, (struct sockaddr *)server, RESOLVE_MS),
		"rdma_resolve_addr");
	await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	require(!rdma_resolve_route(id, RESOLVE_MS), "rdma_resolve_route");
	await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp(id);
	require(!rdma_connect(id, NULL), "rdma_connect");
	await(channel, RDMA_CM_EVENT_ESTABLISHED);
}

static void time_connections(int report, uint32_t connections)
{
	struct sockaddr_in server;

	require(read(report, &server, sizeof(server)) == sizeof(server), "read");
	struct rdma_event_channel *channel = open_channel();
	/* The first also opens the device, which would flatter the larger counts. */
	connect_one(channel, &server);

	uint64_t start = nanoseconds();
	for (uint32_t i = 0; i < connections; i++)
		connect_one(channel, &server);
	printf("%f\n", connections * 1e9 / (nanoseconds() - start));
}

int main(int argc, char **argv)
{
	if (argc != 2)
		usage("CONNECTIONS");
	uint32_t connections = number_between(argv[1], 1, UINT16_MAX);
	int report[2], status;

	require(!pipe(report), "pipe");
	pid_t client = fork();
	require(client >= 0, "fork");
	if (!client) {
		close(report[1]);
		time_connections(report[0], connections);
		return 0;
	}
	serve(report[1]);
	require(waitpid(client, &status, 0) == client, "waitpid");
	return status != 0;
}
