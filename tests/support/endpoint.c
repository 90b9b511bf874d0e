#include "support/endpoint.h"

#include "support/objects.h"
#include "support/runner.h"

#include <string.h>
#include <sys/mman.h>

enum {
	DEFAULT_DEPTH = 16,
	DEFAULT_SGES = 4,
	DEFAULT_INLINE_BYTES = 64,
	DEFAULT_SIZE = 16384,
	/* So close to the end of the 24-bit range that most tests wrap around. */
	FIRST_PSN = 0xfffffd,
};

const struct ibv_qp_attr default_attributes = {
	.path_mtu = IBV_MTU_4096,
	.qkey = QKEY,
	.sq_psn = FIRST_PSN,
	.qp_access_flags = REMOTE_ACCESS,
	.max_rd_atomic = 4,
	.max_dest_rd_atomic = 4,
	.min_rnr_timer = 12,
	.port_num = PORT,
	.timeout = 17,
	.retry_cnt = 7,
	.rnr_retry = 7,
};

static void fill_in_defaults(struct endpoint_options *options)
{
	options->type = options->type ? options->type : IBV_QPT_RC;
	options->depth = options->depth ? options->depth : DEFAULT_DEPTH;
	options->sges = options->sges ? options->sges : DEFAULT_SGES;
	options->size = options->size ? options->size : DEFAULT_SIZE;
	if (!options->inline_bytes)
		options->inline_bytes = DEFAULT_INLINE_BYTES;
	if (!options->create_qp)
		options->create_qp = ibv_create_qp;
	if (!options->buffer)
		options->buffer = map_memory(options->size, MAP_PRIVATE);
	if (!options->pd && options->srq)
		options->pd = options->srq->pd;
	if (!options->context)
		options->context =
			options->pd ? options->pd->context : open_device(options->device);
	if (!options->pd)
		options->pd = make_pd(options->context);
}

static struct ibv_cq *given_or_new_cq(struct endpoint *endpoint, struct ibv_cq *given,
				      uint32_t depth)
{
	if (given)
		return given;
	/* The device may round the queue's depth up. */
	return own_cq(
		ibv_create_cq(endpoint->context, 4 * (int)depth, endpoint, endpoint->channel, 0));
}

static void create_qp(struct endpoint *endpoint, const struct endpoint_options *options)
{
	struct ibv_qp_init_attr init = {
		.qp_context = endpoint,
		.send_cq = endpoint->send_cq,
		.recv_cq = endpoint->recv_cq,
		.srq = options->srq,
		.cap = { .max_send_wr = options->depth,
			 .max_recv_wr = options->srq ? 0 : options->depth,
			 .max_send_sge = options->sges,
			 .max_recv_sge = options->srq ? 0 : options->sges,
			 .max_inline_data = options->inline_bytes },
		.qp_type = options->type,
		.sq_sig_all = options->signal_all,
	};

	endpoint->qp = own_qp(options->create_qp(endpoint->pd, &init));
	endpoint->cap = init.cap;
}

struct endpoint *endpoint_open(struct endpoint_options options)
{
	struct endpoint *endpoint = heap_memory(sizeof(*endpoint));

	fill_in_defaults(&options);
	endpoint->context = options.context;
	endpoint->pd = options.pd;
	endpoint->srq = options.srq;
	endpoint->buffer = options.buffer;
	endpoint->size = options.size;
	endpoint->attr = default_attributes;
	endpoint->mr = make_mr(options.pd, options.buffer, options.size, FULL_ACCESS);
	if (options.channel)
		endpoint->channel = own_channel(ibv_create_comp_channel(options.context));
	endpoint->send_cq = given_or_new_cq(endpoint, options.send_cq, options.depth);
	endpoint->recv_cq = given_or_new_cq(endpoint, options.recv_cq, options.depth);
	create_qp(endpoint, &options);
	return endpoint;
}

struct address endpoint_address(const struct endpoint *endpoint)
{
	return (struct address){
		.gid = local_gid(endpoint->context),
		.qpn = endpoint->qp->qp_num,
		.psn = endpoint->attr.sq_psn,
		.buffer = (uintptr_t)endpoint->buffer,
		.rkey = endpoint->mr->rkey,
	};
}

void aim_at(struct endpoint *endpoint, struct address remote)
{
	endpoint->remote = remote;
	endpoint->attr.ah_attr = route_to(remote.gid);
	endpoint->attr.dest_qp_num = remote.qpn;
	endpoint->attr.rq_psn = remote.psn;
	if (endpoint->qp->qp_type == IBV_QPT_UD)
		endpoint->ah = make_ah(endpoint->pd, remote.gid);
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	enum {
		BINDING = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
		PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
		RESPONDING = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		RETRYING = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			   IBV_QP_MAX_QP_RD_ATOMIC,
	};
	static const int masks[][IBV_QPS_ERR + 1] = {
		[IBV_QPT_RC] = { [IBV_QPS_INIT] = BINDING | IBV_QP_ACCESS_FLAGS,
				 [IBV_QPS_RTR] = PATH | RESPONDING,
				 [IBV_QPS_RTS] = IBV_QP_SQ_PSN | RETRYING },
		[IBV_QPT_UC] = { [IBV_QPS_INIT] = BINDING | IBV_QP_ACCESS_FLAGS,
				 [IBV_QPS_RTR] = PATH,
				 [IBV_QPS_RTS] = IBV_QP_SQ_PSN },
		[IBV_QPT_UD] = { [IBV_QPS_INIT] = BINDING | IBV_QP_QKEY,
				 [IBV_QPS_RTS] = IBV_QP_SQ_PSN },
	};

	REQUIRE((size_t)type < COUNT_OF(masks) && state <= IBV_QPS_ERR);
	return IBV_QP_STATE | masks[type][state];
}

int try_modify(struct endpoint *endpoint, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = endpoint->attr;

	attr.qp_state = state;
	return ibv_modify_qp(endpoint->qp, &attr, mask);
}

static void step_to(struct endpoint *endpoint, enum ibv_qp_state state, int mask)
{
	int error = try_modify(endpoint, state, mask);

	if (error)
		FAIL("cannot move the QP to state %d: %s", state, strerror(error));
}

void move_to(struct endpoint *endpoint, enum ibv_qp_state state)
{
	enum ibv_qp_state current = query_qp(endpoint->qp).qp_state;

	if (state != IBV_QPS_RESET && state != IBV_QPS_ERR) {
		while (current < state && current < IBV_QPS_RTS) {
			current++;
			step_to(endpoint, current, required_mask(endpoint->qp->qp_type, current));
		}
	}
	if (current != state)
		step_to(endpoint, state, IBV_QP_STATE);
}

void connect_to(struct endpoint *endpoint, struct address remote)
{
	aim_at(endpoint, remote);
	move_to(endpoint, IBV_QPS_RTS);
}

void connect_pair(struct endpoint *a, struct endpoint *b)
{
	connect_to(a, endpoint_address(b));
	connect_to(b, endpoint_address(a));
}

void connect_peer(struct endpoint *endpoint, struct peer *peer)
{
	struct address address = endpoint_address(endpoint);

	peer_send(peer, &address, sizeof(address));
	peer_receive(peer, &address, sizeof(address));
	connect_to(endpoint, address);
	peer_sync(peer);
}

void give_up_quickly(struct endpoint *endpoint)
{
	endpoint->attr.timeout = 8;
	endpoint->attr.retry_cnt = 1;
}

uint32_t payload_offset(const struct endpoint *endpoint)
{
	return endpoint->qp->qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
}
