/*
 * Usage: cm_idler PORT [SERVER]
 * Makes one rdma_cm connection and sends nothing on it. Prints each event, with the first byte of
 * its private data, and ends after a disconnection.
 */
#include <err.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#define NEED(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))

static struct rdma_conn_param *terms_for(struct rdma_cm_id *id)
{
	static struct rdma_conn_param terms = { .private_data = "*", .private_data_len = 1 };
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	NEED(!rdma_create_qp(id, NULL, &queues));
	return &terms;
}

static void answer(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED)
		NEED(!rdma_resolve_route(id, 1000));
	else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED)
		NEED(!rdma_connect(id, terms_for(id)));
	else if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		NEED(!rdma_accept(id, terms_for(id)));
	else if (type != RDMA_CM_EVENT_ESTABLISHED)
		exit(type != RDMA_CM_EVENT_DISCONNECTED);
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo *address, hints = { .ai_flags = argc == 2 ? RAI_PASSIVE : 0,
						 .ai_family = AF_INET,
						 .ai_port_space = RDMA_PS_TCP };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	setvbuf(stdout, NULL, _IOLBF, 0);
	NEED(argc > 1 && channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	NEED(!rdma_getaddrinfo(argv[2], argv[1], &hints, &address));
	if (argc == 2)
		NEED(!rdma_bind_addr(id, address->ai_src_addr) && !rdma_listen(id, 1) &&
		     puts("listening") >= 0);
	else
		NEED(!rdma_resolve_addr(id, NULL, address->ai_dst_addr, 1000));
	for (struct rdma_cm_event *event; !rdma_get_cm_event(channel, &event);) {
		const unsigned char *data = event->param.conn.private_data;

		printf("%s %d\n", rdma_event_str(event->event), data ? *data : -1);
		answer(event->id, event->event);
		rdma_ack_cm_event(event);
	}
	return EXIT_FAILURE;
}
