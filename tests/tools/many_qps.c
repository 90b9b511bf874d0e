/*
 * Many QPs between hosts, all busy at once, with Linux's usual socket buffers. Each QP writes a
 * place of its own and reads it back, ROUNDS times.
 *
 *   many_qps QPS CALLERS    serves that many callers
 *   many_qps QPS ADDRESS    calls
 */
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tools/ends.h"

enum {
	TCP_PORT = 18515,
	USUAL_BUFFER = 212992,
	LENGTH = 24 << 10,
	ROUNDS = 2,
	MOST_QPS = 1024,
	MOST_CALLERS = 8,
};

struct greeting {
	union ibv_gid gid;
	uint64_t address;
	uint32_t rkey, qpns[MOST_QPS];
};

struct side {
	struct ibv_cq *cq;
	struct ibv_qp *qps[MOST_QPS];
	struct ibv_mr *mr;
	uint32_t (*places)[2][LENGTH / sizeof(uint32_t)]; /* what is written, and what is read */
	struct greeting peer;
};

static struct ibv_pd *pd;
static int qp_count;
static bool has_limited_buffer;

/* net.core.rmem_max is the whole machine's, so this does to the library what that would. */
__attribute__((visibility("default"))) int setsockopt(int fd, int level, int name,
						      const void *value, socklen_t size)
{
	const int usual = USUAL_BUFFER;

	if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF)) {
		value = &usual;
		has_limited_buffer = true;
	}
	return (int)syscall(SYS_setsockopt, fd, level, name, value, size);
}

static void connect_qp(struct ibv_qp *qp, const union ibv_gid *gid, uint32_t qpn)
{
	struct ibv_port_attr port;

	require(!ibv_query_port(pd->context, 1, &port));
	connect_across(qp, gid, qpn, port.active_mtu, 16);
}

static void meet(struct side *side, int line)
{
	struct greeting own = { 0 };

	side->places = calloc((size_t)qp_count, sizeof(*side->places));
	side->mr = ibv_reg_mr(pd, side->places, qp_count * sizeof(*side->places), REMOTE);
	side->cq = ibv_create_cq(pd->context, qp_count, NULL, NULL, 0);
	require(side->mr && side->cq && !ibv_query_gid(pd->context, 1, 0, &own.gid));
	own.address = (uintptr_t)side->places;
	own.rkey = side->mr->rkey;
	for (int i = 0; i < qp_count; i++) {
		side->qps[i] =
			ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = side->cq,
								      .recv_cq = side->cq,
								      .cap = { 2, 1, 1, 1, 0 },
								      .qp_type = IBV_QPT_RC });
		require(side->qps[i]);
		own.qpns[i] = side->qps[i]->qp_num;
	}
	require(write(line, &own, sizeof(own)) == sizeof(own));
	require(recv(line, &side->peer, sizeof(own), MSG_WAITALL) == sizeof(own));
	for (int i = 0; i < qp_count; i++)
		connect_qp(side->qps[i], &side->peer.gid, side->peer.qpns[i]);
}

static void write_and_read(const struct side *side, int index, uint32_t round)
{
	uint32_t *written = side->places[index][0];
	struct ibv_sge from = { (uintptr_t)written, LENGTH, side->mr->lkey };
	struct ibv_sge to = { (uintptr_t)side->places[index][1], LENGTH, side->mr->lkey };
	struct ibv_send_wr reading = {
		.wr_id = (uint64_t)round * MOST_QPS + index,
		.sg_list = &to,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { side->peer.address + index * sizeof(*side->places), side->peer.rkey },
	};
	struct ibv_send_wr writing = { .next = &reading,
				       .sg_list = &from,
				       .num_sge = 1,
				       .opcode = IBV_WR_RDMA_WRITE,
				       .wr = reading.wr },
			   *bad;

	for (uint32_t i = 0; i < LENGTH / sizeof(*written); i++)
		written[i] = (uint32_t)reading.wr_id << 16 | i;
	require(!ibv_post_send(side->qps[index], &writing, &bad));
}

static void work(const struct side *side)
{
	for (int i = 0; i < qp_count; i++)
		write_and_read(side, i, 1);
	for (int left = ROUNDS * qp_count; left;) {
		struct ibv_wc wc;

		if (!ibv_poll_cq(side->cq, 1, &wc))
			continue;

		int index = (int)(wc.wr_id % MOST_QPS);

		require(wc.status == IBV_WC_SUCCESS);
		require(!memcmp(side->places[index][0], side->places[index][1], LENGTH));
		if (wc.wr_id / MOST_QPS < ROUNDS)
			write_and_read(side, index, wc.wr_id / MOST_QPS + 1);
		left--;
	}
	printf("%d bytes\n", 2 * ROUNDS * qp_count * LENGTH);
}

static struct side sides[MOST_CALLERS];

/* The callers start together, once all are connected. */
static void serve(const struct sockaddr_in *address, int callers)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0), lines[MOST_CALLERS];
	char byte = 0;

	require(callers <= MOST_CALLERS);
	require(!bind(listener, (const void *)address, sizeof(*address)));
	require(!listen(listener, callers));
	for (int i = 0; i < callers; i++)
		meet(&sides[i], lines[i] = accept(listener, NULL, NULL));
	for (int i = 0; i < callers; i++)
		require(write(lines[i], &byte, 1) == 1);
	for (int i = 0; i < callers; i++)
		require(!read(lines[i], &byte, 1));
}

static void call(const struct sockaddr_in *address)
{
	int line = socket(AF_INET, SOCK_STREAM, 0);
	char byte;

	require(!connect(line, (const void *)address, sizeof(*address)));
	meet(sides, line);
	require(read(line, &byte, 1) == 1);
	work(sides);
}

int main(int count, char **arguments)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(TCP_PORT) };

	require(count == 3);
	qp_count = (int)strtol(arguments[1], NULL, 10);
	pd = open_pd();
	require(qp_count <= MOST_QPS && has_limited_buffer);
	if (inet_pton(AF_INET, arguments[2], &address.sin_addr))
		call(&address);
	else
		serve(&address, (int)strtol(arguments[2], NULL, 10));
	return 0;
}
