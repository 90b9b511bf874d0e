/* Makes one call that Linux refuses, as named by the argument, and prints its errno or 0. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
	SIZE = 1 << 20,
	SMALL_LIMIT = 64 << 10,
	TIMEOUT_MS = 5000,
};

static struct rdma_cm_id *listener, *client;

static void need(int condition)
{
	if (!condition) {
		perror("set-up");
		exit(1);
	}
}

static struct rdma_cm_id *new_id(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id = NULL;

	need(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static struct rdma_cm_id *await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = NULL;

	need(!rdma_get_cm_event(id->channel, &event) && event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct sockaddr_in loopback(uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

static int error_of(int result)
{
	return result ? errno : 0;
}

static int register_pages(int protection, int sharing, int fd, unsigned access)
{
	void *pages = mmap(NULL, SIZE, protection, sharing, fd, 0);

	need(pages != MAP_FAILED);
	return error_of(!ibv_reg_mr(client->pd, pages, SIZE, access));
}

static int zero_based(void)
{
	return register_pages(PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, IBV_ACCESS_ZERO_BASED);
}

static int register_file(int fd)
{
	need(fd >= 0 && !ftruncate(fd, SIZE));
	return register_pages(PROT_READ | PROT_WRITE, MAP_SHARED, fd, IBV_ACCESS_LOCAL_WRITE);
}

static int shared_file(void)
{
	return register_file(open("/var/tmp", O_TMPFILE | O_RDWR, 0600));
}

static int shared_memory(void)
{
	return register_file(memfd_create("buffer", 0));
}

static int read_only_window(void)
{
	return register_pages(PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, IBV_ACCESS_MW_BIND);
}

static int controlled_qkey(void)
{
	struct ibv_cq *cq = ibv_create_cq(client->verbs, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 0x80000001 };
	struct ibv_qp *qp = ibv_create_qp(client->pd, &init);

	need(qp != NULL);
	return ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY);
}

static void lower_limit(void)
{
	need(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ SMALL_LIMIT, SMALL_LIMIT }));
}

static int locked_region(void)
{
	lower_limit();
	return register_pages(PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static int locked_queue(void)
{
	lower_limit();
	return error_of(!ibv_create_cq(client->verbs, 4096, NULL, NULL, 0));
}

static int released_memory(void)
{
	static char bytes[SMALL_LIMIT / 4];

	lower_limit();
	for (int i = 0; i < 10; i++) {
		struct ibv_mr *mr = ibv_reg_mr(client->pd, bytes, sizeof(bytes), 0);
		struct ibv_cq *cq = mr ? ibv_create_cq(client->verbs, 200, NULL, NULL, 0) : NULL;

		if (!cq)
			return errno;
		need(!ibv_destroy_cq(cq) && !ibv_dereg_mr(mr));
	}
	return 0;
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	need(!rdma_create_qp(id, NULL, &init));
}

static void resolve_route(void)
{
	need(!rdma_resolve_route(client, TIMEOUT_MS));
	await(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static struct rdma_cm_id *request(void)
{
	resolve_route();
	add_qp(client);
	need(!rdma_connect(client, NULL));

	struct rdma_cm_id *server = await(listener, RDMA_CM_EVENT_CONNECT_REQUEST);

	add_qp(server);
	return server;
}

static int silent_address(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int mask;

	need(!rdma_init_qp_attr(request(), &attr, &mask));
	need(inet_pton(AF_INET6, "::ffff:203.0.113.77", &attr.ah_attr.grh.dgid) == 1);
	return error_of(!ibv_create_ah(client->pd, &attr.ah_attr));
}

static int low_port(void)
{
	struct sockaddr_in address = loopback(999);

	return error_of(rdma_bind_addr(new_id(), (struct sockaddr *)&address));
}

static int no_timeout(void)
{
	return error_of(rdma_resolve_route(client, 0));
}

static int mapped_address(void)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6 };

	need(inet_pton(AF_INET6, "::ffff:127.0.0.1", &address.sin6_addr) == 1);
	return error_of(rdma_bind_addr(new_id(), (struct sockaddr *)&address));
}

static int second_accept(void)
{
	static const char data[200];
	struct rdma_conn_param long_reply = { .private_data = data,
					      .private_data_len = sizeof(data) };
	struct rdma_cm_id *server = request();

	need(rdma_accept(server, &long_reply) && errno == EINVAL);

	int err = error_of(rdma_accept(server, NULL));

	await(client, err ? RDMA_CM_EVENT_REJECTED : RDMA_CM_EVENT_ESTABLISHED);
	need(server->qp->state == (err ? IBV_QPS_ERR : IBV_QPS_RTS));
	return err;
}

static int drain(void)
{
	struct rdma_cm_id *server = request();

	need(!rdma_accept(server, NULL));
	return ibv_modify_qp(server->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD },
			     IBV_QP_STATE);
}

static int second_listen(void)
{
	return error_of(rdma_listen(listener, 1));
}

static int no_parameters(void)
{
	resolve_route();
	return error_of(rdma_connect(client, NULL));
}

/* clang-format off */
#define CALL(name) { #name, name }
/* clang-format on */

static const struct {
	const char *name;
	int (*make)(void);
} calls[] = {
	CALL(zero_based),      CALL(shared_file),   CALL(shared_memory), CALL(read_only_window),
	CALL(controlled_qkey), CALL(locked_region), CALL(locked_queue),	 CALL(released_memory),
	CALL(silent_address),  CALL(low_port),	    CALL(no_timeout),	 CALL(mapped_address),
	CALL(second_accept),   CALL(drain),	    CALL(second_listen), CALL(no_parameters),
};

int main(int argc, char **argv)
{
	struct sockaddr_in address = loopback(0);

	need(argc == 2);
	listener = new_id();
	client = new_id();
	need(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
	need(!rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), TIMEOUT_MS));
	await(client, RDMA_CM_EVENT_ADDR_RESOLVED);
	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++) {
		if (strcmp(calls[i].name, argv[1]) != 0)
			continue;
		printf("%d\n", calls[i].make());
		fflush(stdout);
		/* Nothing is released, which leak checkers must not hold against us. */
		_exit(0);
	}
	return 2;
}
