/*
 * Packets for a live QP. Most are aimed well enough to get past the numbers that they must guess.
 */
#include <fcntl.h>

#include "base/clock.h"
#include "extended/tags.h"
#include "fuzz/fuzz.h"

enum {
	OPEN_BYTES = 3 * PAGE,
	FENCE = 0xa5,
	RECEIVES = 4,
	MOST_STEPS = 48,
};

/* Only `open` may be written. `read_only` has a key too. */
static struct {
	uint8_t before[PAGE], open[OPEN_BYTES], read_only[PAGE], after[PAGE];
} memory __attribute__((aligned(PAGE)));

static const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };

struct victim {
	struct endpoint *endpoint;
	enum ibv_qp_type service;
	struct vb_route route;
	uint32_t keys[3], srqn;
	bool sends;
	uint64_t now;
};

static struct endpoint *make_endpoint(struct endpoint_options options)
{
	options.pd = fuzzed_pd;
	options.buffer = memory.open;
	options.size = sizeof(memory.open);
	return endpoint_open(options);
}

static struct ibv_qp *create_xrc_sender(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	init->recv_cq = NULL;
	init->cap.max_recv_wr = init->cap.max_recv_sge = 0;
	return ibv_create_qp(pd, init);
}

static struct ibv_qp *create_without_queues(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	init->cap = (struct ibv_qp_cap){ 0 };
	return ibv_create_qp(pd, init);
}

static int close_domain(void *domain)
{
	return ibv_close_xrcd(domain);
}

static struct endpoint *make_xrc_receiver(uint32_t *srqn)
{
	struct ibv_context *context = fuzzed_pd->context;
	struct endpoint *endpoint = make_endpoint((struct endpoint_options){ 0 });
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_srq_init_attr_ex srq = {
		.attr = { .max_wr = RECEIVES, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = fuzzed_pd,
		.xrcd = defer(close_domain, ibv_open_xrcd(context, &domain)),
		.cq = endpoint->recv_cq,
	};
	struct ibv_qp_init_attr_ex qp = { .qp_type = IBV_QPT_XRC_RECV,
					  .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					  .xrcd = srq.xrcd };

	endpoint->srq = own_srq(ibv_create_srq_ex(context, &srq));
	endpoint->qp = own_qp(ibv_create_qp_ex(context, &qp));
	REQUIRE(!ibv_get_srq_num(endpoint->srq, srqn));
	return endpoint;
}

static struct endpoint *make_tag_matcher(void)
{
	struct matcher matcher = { .cq = make_cq_ex(fuzzed_pd->context, 4 * SLOTS, 0) };
	struct ibv_srq_init_attr_ex attr = tag_srq_attributes(fuzzed_pd, matcher.cq);

	matcher.srq = own_srq(ibv_create_srq_ex(fuzzed_pd->context, &attr));
	matcher.endpoint = make_endpoint((struct endpoint_options){
		.srq = matcher.srq, .create_qp = create_without_queues });
	for (uint64_t tag = 0; tag < 2; tag++) {
		struct ibv_sge sge = buffer_sge(matcher.endpoint, PAGE, 2 * PAGE);
		struct ibv_ops_wr addition = make_addition(&matcher, &sge, 0, tag, 1);

		REQUIRE(!try_operation(&matcher, &addition));
	}
	return matcher.endpoint;
}

static int leave_group(void *qp)
{
	return ibv_detach_mcast(qp, &group, 0);
}

static void choose_endpoint(struct victim *victim)
{
	struct endpoint_options options = { 0 };

	switch (take_number(1) % 7) {
	case 0:
		victim->endpoint = make_tag_matcher();
		victim->service = IBV_QPT_RC;
		return;
	case 1:
		victim->endpoint = make_xrc_receiver(&victim->srqn);
		victim->service = IBV_QPT_XRC_SEND;
		return;
	case 2:
		options.type = IBV_QPT_XRC_SEND;
		options.create_qp = create_xrc_sender;
		break;
	case 3:
		options.type = IBV_QPT_UC;
		break;
	case 4:
		options.type = IBV_QPT_UD;
		break;
	case 5:
		options.srq = make_srq(fuzzed_pd, RECEIVES, 1);
		break;
	default:
		break;
	}
	victim->endpoint = make_endpoint(options);
	victim->service = victim->endpoint->qp->qp_type;
	victim->sends = vb_is_reliable(victim->service);
}

static uint32_t bind_window(struct endpoint *endpoint)
{
	struct ibv_mr *mr = make_mr(fuzzed_pd, memory.open, PAGE, BINDABLE);
	struct ibv_mw *window = make_window(fuzzed_pd, IBV_MW_TYPE_2);
	struct request bind = make_request(endpoint, IBV_WR_BIND_MW, 0);

	bind.wr.bind_mw.mw = window;
	bind.wr.bind_mw.rkey = ibv_inc_rkey(window->rkey);
	bind.wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ mr, (uintptr_t)memory.open, PAGE, REMOTE_ACCESS };
	post(endpoint, bind);
	return bind.wr.bind_mw.rkey;
}

/* Each half of XRC takes the attributes of its half of RC. */
static void connect_to_itself(struct endpoint *endpoint)
{
	enum ibv_qp_type type = endpoint->qp->qp_type;
	enum ibv_qp_state last = type == IBV_QPT_XRC_RECV ? IBV_QPS_RTR : IBV_QPS_RTS;

	aim_at(endpoint, endpoint_address(endpoint));
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++) {
		enum ibv_qp_type like = vb_is_reliable(type) ? IBV_QPT_RC : type;

		if (type == IBV_QPT_XRC_SEND && state == IBV_QPS_RTR)
			like = IBV_QPT_UC;
		REQUIRE(!try_modify(endpoint, state, required_mask(like, state)));
	}
}

static void prepare(struct victim *victim)
{
	choose_endpoint(victim);

	struct endpoint *endpoint = victim->endpoint;
	enum ibv_qp_type type = endpoint->qp->qp_type;

	endpoint->attr.path_mtu = IBV_MTU_256 + take_number(1) % 5;
	endpoint->attr.rnr_retry = 1;
	connect_to_itself(endpoint);
	for (int i = 0; i < RECEIVES && type != IBV_QPT_XRC_SEND; i++)
		post_receive_into(endpoint, buffer_sge(endpoint, OPEN_BYTES - (OPEN_BYTES >> 2 * i),
						       OPEN_BYTES >> 2 * i));
	victim->route = own_route(endpoint->context);
	victim->keys[0] = endpoint->mr->rkey;
	victim->keys[1] = make_mr(fuzzed_pd, memory.read_only, PAGE, IBV_ACCESS_REMOTE_READ)->rkey;
	if (type == IBV_QPT_RC && victim->sends)
		victim->keys[2] = bind_window(endpoint);
	if (type == IBV_QPT_UD) {
		REQUIRE(!ibv_attach_mcast(endpoint->qp, &group, 0));
		defer(leave_group, endpoint->qp);
	}
}

static uint32_t take_key(const struct victim *victim)
{
	size_t choice = take_number(1) % (COUNT_OF(victim->keys) + 1);

	return choice < COUNT_OF(victim->keys) ? victim->keys[choice] : (uint32_t)take_number(4);
}

/* Mostly near a multiple of the MTU. */
static uint32_t take_length(const struct victim *victim)
{
	uint32_t packets = (uint32_t)take_number(1);

	if (packets == UINT8_MAX)
		return (uint32_t)take_number(4);
	return packets % 32 * vb_mtu_bytes(victim->endpoint->attr.path_mtu) +
	       (uint32_t)take_number(1);
}

static uint32_t awaited_psn(const struct victim *victim, bool response)
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena;
	const struct vb_qp_record *qp =
		vb_number_find(guard, VB_TABLE_QP, victim->endpoint->qp->qp_num, &arena);
	uint32_t psn = response && qp->link_state ? vb_roce_connection(arena, qp)->answers.acked
						  : qp->expected_psn;

	vb_guard_drop_all(guard);
	return psn;
}

static void send_aimed_packet(const struct victim *victim)
{
	static uint8_t payload[VB_LARGEST_PAYLOAD];
	struct vb_route route = victim->route;
	unsigned flags = (unsigned)take_number(1);
	struct vb_packet packet = {
		.service = victim->service,
		.kind = (uint8_t)(take_number(1) & (VB_PACKET_READ_RESPONSE | 0xf)),
		.first = !(flags & 1),
		.last = !(flags & 2),
		.ack_request = flags & 4,
		.solicited = flags & 8,
		.qpn = victim->endpoint->qp->qp_num,
		.qkey = QKEY,
		.srqn = flags & 16 ? (uint32_t)take_number(3) : victim->srqn,
		.payload = payload,
	};

	packet.psn = vb_psn_add(awaited_psn(victim, vb_packet_is_response(&packet)),
				flags & 32 ? (uint32_t)(int8_t)take_number(1) : 0);
	packet.length = take_length(victim) % (VB_LARGEST_PAYLOAD + 1);
	packet.dma_length = flags & 64 ? take_length(victim) : packet.length;
	packet.immediate = packet.rkey = take_key(victim);
	packet.address = (uintptr_t)memory.open + (uint64_t)(int16_t)take_number(2);
	packet.operand = packet.swap = packet.syndrome = (uint8_t)take_number(1);
	if (flags & 128 && victim->service == IBV_QPT_UD) {
		packet.qpn = VB_MULTICAST_QPN;
		memcpy(route.destination, group.raw, sizeof(group));
	}
	memset(payload, 0, sizeof(struct rendezvous));
	take_bytes(payload, flags & 128 ? sizeof(struct rendezvous) : 0);
	deliver(&route, &packet);
}

static void send_raw_packet(const struct victim *victim)
{
	const uint32_t qpn = htobe32(victim->endpoint->qp->qp_num);
	uint8_t bytes[VB_LARGEST_PACKET + 8] = { 0 };
	size_t size = take_number(2) % sizeof(bytes);

	take_bytes(bytes, VB_MIN(size, 48));
	if (!bytes[4])
		memcpy(bytes + 4, &qpn, sizeof(qpn));
	deliver_bytes(&victim->route, bytes, size);
}

static void make_own_request(const struct victim *victim)
{
	enum ibv_wr_opcode opcode = take_number(1) % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
	uint32_t length = is_atomic(opcode) ? sizeof(uint64_t) : take_length(victim) % OPEN_BYTES;

	queue_request(victim->endpoint, make_request(victim->endpoint, opcode, length));
}

static void take_step(struct victim *victim)
{
	unsigned choice = take_number(1) % 8;

	if (choice == 7)
		send_raw_packet(victim);
	else if (choice == 6 && victim->sends)
		make_own_request(victim);
	else if (choice == 5)
		victim->now += VB_MICROSECOND << take_number(1) % 24;
	else
		send_aimed_packet(victim);
	if (victim->endpoint->qp->qp_type != IBV_QPT_XRC_RECV && vb_is_reliable(victim->service))
		run_requester(victim->endpoint, &checking_outbox, victim->now);
}

void fuzz_queue_pair(void)
{
	static uint8_t fence[PAGE];
	struct victim victim = { .now = 1 };
	struct ibv_wc completions[RECEIVES];

	memset(&memory, FENCE, sizeof(memory));
	memset(fence, FENCE, sizeof(fence));
	prepare(&victim);
	for (int step = 0; step < MOST_STEPS && input_remains(); step++)
		take_step(&victim);
	for (int i = ibv_poll_cq(victim.endpoint->recv_cq, RECEIVES, completions); i-- > 0;)
		REQUIRE(completions[i].status || completions[i].opcode != IBV_WC_RECV ||
			completions[i].byte_len <= OPEN_BYTES);
	REQUIRE(!memcmp(memory.before, fence, PAGE));
	REQUIRE(!memcmp(memory.read_only, fence, PAGE));
	REQUIRE(!memcmp(memory.after, fence, PAGE));
}
