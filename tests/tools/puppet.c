/*
 * Usage: puppet SOCKET
 * One QP and one region, worked by a test through a Unix socket. Between commands it sleeps in
 * read(), so it is also a target that makes no calls. tests/wire/puppet.py is the other end.
 */
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define NEED(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))

enum {
	PORT = 1,
	DEPTH = 256,
	READS_IN_FLIGHT = 16,
	QKEY = 0x11223344,
	GUARD = 4096,
	WORDS = 10,
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

static int test;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cqs[2]; /* for sends, for receives */
static struct ibv_srq *srq;
static struct ibv_qp *sender, *receiver; /* the same, except with XRC */
static struct ibv_ah *ah;
static struct ibv_mr *mr;
static uint8_t *region; /* with GUARD unregistered bytes on each side */
static uint8_t gid_index;
static uint32_t remote_qpn, remote_srqn;

static union ibv_gid gid_from(const uint64_t *words)
{
	return (union ibv_gid){ .global = { htobe64(words[0]), htobe64(words[1]) } };
}

static uint8_t index_of(union ibv_gid wanted)
{
	union ibv_gid gid;

	for (uint8_t index = 0; !ibv_query_gid(context, PORT, index, &gid); index++) {
		if (!memcmp(gid.raw, wanted.raw, sizeof(gid.raw)))
			return index;
	}
	errx(EXIT_FAILURE, "the address is not in the GID table");
}

static void create_xrc_receiver(void)
{
	struct ibv_xrcd_init_attr domain = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};
	struct ibv_xrcd *xrcd = ibv_open_xrcd(context, &domain);
	struct ibv_srq_init_attr_ex queue = {
		.attr = { .max_wr = DEPTH, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.xrcd = xrcd,
		.cq = cqs[1],
	};
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = xrcd };

	NEED(xrcd);
	NEED(srq = ibv_create_srq_ex(context, &queue));
	NEED(receiver = ibv_create_qp_ex(context, &init));
}

static void create_qps(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = type,
		.send_cq = cqs[0],
		.recv_cq = cqs[1],
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};

	NEED(sender = receiver = ibv_create_qp_ex(context, &init));
	if (type == IBV_QPT_XRC_SEND)
		create_xrc_receiver();
}

/* In: the GID, the QP type, the region's size. */
static void open_device(const uint64_t *in, uint64_t *out)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | REMOTE_ACCESS;
	uint8_t *memory = calloc(1, GUARD + in[3] + GUARD);
	struct ibv_port_attr port;
	uint32_t srqn = 0;

	NEED(memory && devices && devices[0]);
	NEED(context = ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	NEED(!ibv_query_port(context, PORT, &port));
	gid_index = index_of(gid_from(in));
	region = memory + GUARD;
	NEED(pd = ibv_alloc_pd(context));
	NEED(mr = ibv_reg_mr(pd, region, in[3], access));
	for (int i = 0; i < 2; i++)
		NEED(cqs[i] = ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0));
	create_qps((enum ibv_qp_type)in[2]);
	NEED(!srq || !ibv_get_srq_num(srq, &srqn));
	*out++ = sender->qp_num;
	*out++ = receiver->qp_num;
	*out++ = srqn;
	*out++ = (uintptr_t)region;
	*out++ = mr->rkey;
	*out = 128U << port.active_mtu;
}

static void step(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	NEED(!ibv_modify_qp(qp, attr, IBV_QP_STATE | mask));
}

static void make_ready(struct ibv_qp *qp, struct ibv_qp_attr *attr)
{
	const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int responding = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int retrying = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	enum ibv_qp_type type = qp->qp_type;
	bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;

	step(qp, attr, IBV_QPS_RESET, 0);
	step(qp, attr, IBV_QPS_INIT,
	     IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		     (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
	step(qp, attr, IBV_QPS_RTR, (type == IBV_QPT_UD ? 0 : path) | (responds ? responding : 0));
	if (type != IBV_QPT_XRC_RECV)
		step(qp, attr, IBV_QPS_RTS,
		     IBV_QP_SQ_PSN | (requests ? IBV_QP_TIMEOUT | retrying : 0));
}

/* In: the peer's GID, its two QP numbers and its SRQ's, the first PSN, the MTU, the timeout. */
static void connect_qps(const uint64_t *in, uint64_t *out)
{
	struct ibv_qp_attr attr = {
		.ah_attr = { .grh = { .dgid = gid_from(in),
				      .sgid_index = gid_index,
				      .hop_limit = 64 },
			     .is_global = 1,
			     .port_num = PORT },
		.dest_qp_num = (uint32_t)in[3],
		.rq_psn = (uint32_t)in[5],
		.sq_psn = (uint32_t)in[5],
		.path_mtu = (enum ibv_mtu)in[6],
		.timeout = (uint8_t)in[7],
		.qkey = QKEY,
		.qp_access_flags = REMOTE_ACCESS,
		.max_rd_atomic = READS_IN_FLIGHT,
		.max_dest_rd_atomic = READS_IN_FLIGHT,
		.min_rnr_timer = 12,
		.port_num = PORT,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	(void)out;
	remote_qpn = (uint32_t)in[3];
	remote_srqn = (uint32_t)in[4];
	make_ready(sender, &attr);
	attr.dest_qp_num = (uint32_t)in[2];
	if (receiver != sender)
		make_ready(receiver, &attr);
	if (sender->qp_type == IBV_QPT_UD)
		NEED(ah = ibv_create_ah(pd, &attr.ah_attr));
}

static void join(const uint64_t *in, uint64_t *out)
{
	union ibv_gid group = gid_from(in);

	(void)out;
	NEED(!ibv_attach_mcast(receiver, &group, 0));
}

static void post_signaled(struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	wr->send_flags = IBV_SEND_SIGNALED;
	wr->qp_type.xrc.remote_srqn = remote_srqn;
	NEED(!ibv_post_send(sender, wr, &bad));
}

/* In: the opcode, offset and length, the remote address and key, and two operands. */
static void post(const uint64_t *in, uint64_t *out)
{
	struct ibv_sge sge = { (uintptr_t)region + in[1], (uint32_t)in[2], mr->lkey };
	struct ibv_send_wr wr = { .wr_id = in[1],
				  .sg_list = &sge,
				  .num_sge = in[2] > 0,
				  .opcode = (enum ibv_wr_opcode)in[0],
				  .imm_data = (uint32_t)in[5] };

	(void)out;
	if (ah) {
		wr.wr.ud.ah = ah;
		wr.wr.ud.remote_qpn = remote_qpn;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (in[0] == IBV_WR_ATOMIC_CMP_AND_SWP || in[0] == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = in[3];
		wr.wr.atomic.rkey = (uint32_t)in[4];
		wr.wr.atomic.compare_add = in[5];
		wr.wr.atomic.swap = in[6];
	} else {
		wr.wr.rdma.remote_addr = in[3];
		wr.wr.rdma.rkey = (uint32_t)in[4];
	}
	post_signaled(&wr);
}

/* Gives the key of a new window over the region, for the peer to invalidate. */
static void bind_window(const uint64_t *in, uint64_t *out)
{
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);

	(void)in;
	NEED(window);

	struct ibv_send_wr wr = {
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = { window,
			     ibv_inc_rkey(window->rkey),
			     { mr, (uintptr_t)region, mr->length, REMOTE_ACCESS } },
	};

	post_signaled(&wr);
	*out = wr.bind_mw.rkey;
}

/* In: the offset and length. */
static void receive(const uint64_t *in, uint64_t *out)
{
	struct ibv_sge sge = { (uintptr_t)region + in[0], (uint32_t)in[1], mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = in[0], .sg_list = &sge, .num_sge = 1 }, *bad;

	(void)out;
	NEED(!(srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(receiver, &wr, &bad)));
}

/* In: which CQ, and the seconds to wait. */
static void poll_cq(const uint64_t *in, uint64_t *out)
{
	time_t end = time(NULL) + (time_t)in[1];
	struct ibv_wc wc = { 0 };
	int found;

	while (!(found = ibv_poll_cq(cqs[in[0]], 1, &wc)) && time(NULL) < end)
		sched_yield();
	NEED(found >= 0);
	*out++ = (uint64_t)found;
	*out++ = wc.status;
	*out++ = wc.wr_id;
	*out++ = wc.byte_len;
	*out = wc.imm_data;
}

static void query_state(const uint64_t *in, uint64_t *out)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	(void)in;
	NEED(!ibv_query_qp(sender, &attr, IBV_QP_STATE, &init));
	*out = attr.qp_state;
}

/* In, for both: the offset, which may reach into the guards, and the length. */
static void put(const uint64_t *in, uint64_t *out)
{
	(void)out;
	NEED(recv(test, region + (int64_t)in[0], in[1], MSG_WAITALL) == (ssize_t)in[1]);
}

static void get(const uint64_t *in, uint64_t *out)
{
	(void)out;
	NEED(send(test, region + (int64_t)in[0], in[1], 0) == (ssize_t)in[1]);
}

static const struct command {
	const char *name;
	void (*run)(const uint64_t *in, uint64_t *out);
} commands[] = {
	{ "open", open_device }, { "connect", connect_qps }, { "join", join },
	{ "post", post },	 { "bind", bind_window },    { "receive", receive },
	{ "poll", poll_cq },	 { "state", query_state },   { "put", put },
	{ "get", get },
};

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; i < sizeof(commands) / sizeof(commands[0]); i++) {
		if (!strcmp(commands[i].name, name))
			return &commands[i];
	}
	errx(EXIT_FAILURE, "unknown command %s", name);
}

int main(int argc, char **argv)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct {
		char name[8];
		uint64_t in[WORDS];
	} request;

	NEED(argc == 2 && snprintf(address.sun_path, sizeof(address.sun_path), "%s", argv[1]) > 0);
	test = socket(AF_UNIX, SOCK_STREAM, 0);
	NEED(test >= 0 && !connect(test, (struct sockaddr *)&address, sizeof(address)));
	while (recv(test, &request, sizeof(request), MSG_WAITALL) == sizeof(request)) {
		uint64_t out[WORDS] = { 0 };

		find_command(request.name)->run(request.in, out);
		NEED(send(test, out, sizeof(out), 0) == sizeof(out));
	}
	return 0;
}
