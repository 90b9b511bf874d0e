/* Makes up programs from the seed alone, runs them, and writes down what they observe. */
#include "differential/program.h"

#include <stdio.h>

enum {
	/*
	 * Requests and receives use this much of a buffer. GRHs, which name the link, go after it.
	 */
	USED = 12288,
	LONGEST = 4096,
	WARM_UPS = 9,
	STEPS = 12,
	PSN_MASK = 0xffffff,
};

/* UD has the first two, UC the first four, and RC all. */
static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND,
					      IBV_WR_SEND_WITH_IMM,
					      IBV_WR_RDMA_WRITE,
					      IBV_WR_RDMA_WRITE_WITH_IMM,
					      IBV_WR_RDMA_READ,
					      IBV_WR_ATOMIC_FETCH_AND_ADD,
					      IBV_WR_ATOMIC_CMP_AND_SWP };

static size_t opcode_count(enum ibv_qp_type type)
{
	return type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 4 : COUNT_OF(opcodes);
}

__attribute__((format(printf, 2, 3))) static void note(struct program *program, const char *format,
						       ...)
{
	struct transcript *transcript = program->transcript;
	size_t room = sizeof(transcript->text) - transcript->length;
	va_list arguments;

	va_start(arguments, format);

	int length = vsnprintf(transcript->text + transcript->length, room, format, arguments);

	va_end(arguments);
	REQUIRE(length >= 0 && (size_t)length < room);
	transcript->length += (size_t)length;
}

static bool one_in(size_t count)
{
	return !random_below(count);
}

static void note_completion(struct program *program, const struct ibv_wc *wc)
{
	note(program, " [wr_id %ju: %s", (uintmax_t)wc->wr_id, ibv_wc_status_str(wc->status));
	if (!wc->status)
		note(program, ", opcode %d, %u bytes, flags %#x, immediate %#x", wc->opcode,
		     wc->byte_len, wc->wc_flags, wc->wc_flags & IBV_WC_WITH_IMM ? wc->imm_data : 0);
	note(program, "]");
}

static void note_endpoint(struct program *program, struct endpoint *endpoint)
{
	struct ibv_async_event event;
	uint64_t hash = 0;

	for (size_t i = 0; i < USED / sizeof(hash); i++)
		hash = (hash ^ hash >> 29 ^ ((uint64_t *)endpoint->buffer)[i]) * 0x100000001b3;
	note(program, " {state %d, memory %jx", query_qp(endpoint->qp).qp_state, (uintmax_t)hash);
	while (readable_within(endpoint->context->async_fd, 0)) {
		REQUIRE(!ibv_get_async_event(endpoint->context, &event));
		note(program, ", %s", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
	note(program, "}");
}

static void note_receives(struct program *program)
{
	struct endpoint *b = program->b;
	bool flushes = query_qp(b->qp).qp_state == IBV_QPS_ERR;
	struct ibv_wc wc;

	for (; program->receives; program->receives--) {
		if (flushes)
			wc = next_completion(b->recv_cq);
		else if (ibv_poll_cq(b->recv_cq, 1, &wc) != 1)
			break;
		note_completion(program, &wc);
	}
}

enum ibv_wc_status program_request(struct program *program, struct endpoint *from,
				   struct request request)
{
	struct endpoint *bystander = program->bystanders[0];

	/* Any ibv_modify_qp makes every QP of the fabric look its peer and keys up again. */
	if (program->path == FULL_PATH)
		REQUIRE(!try_modify(bystander, IBV_QPS_RTS, IBV_QP_STATE));
	post(from, request);

	struct ibv_wc wc = next_completion(from->send_cq);

	/* A host takes its packets in order, so after this round trip all the others have come. */
	post_op(bystander, IBV_WR_RDMA_WRITE, 0);
	expect_send(bystander, IBV_WC_SUCCESS);
	note(program, "opcode %d of %u bytes:", request.wr.opcode, request.sge.length);
	note_completion(program, &wc);
	note_receives(program);
	note_endpoint(program, from);
	note_endpoint(program, program->b);
	note(program, "\n");
	return wc.status;
}

static void add_receive(struct program *program, struct ibv_sge first, struct ibv_sge second)
{
	struct endpoint *b = program->b;
	struct ibv_sge sges[] = { buffer_sge(b, USED, GRH_BYTES), first, second };
	int skipped = b->qp->qp_type != IBV_QPT_UD;

	REQUIRE(!try_post_receive(b, ++b->last_wr_id, sges + skipped, 3 - skipped));
	program->receives++;
}

static void warm_up(struct program *program)
{
	struct endpoint *a = program->a;

	for (size_t i = 0; i < WARM_UPS * opcode_count(a->qp->qp_type); i++) {
		enum ibv_wr_opcode opcode = opcodes[i / WARM_UPS];

		if (consumes_receive(opcode))
			post_receive(program->b, 8);
		post_op(a, opcode, 8);
		expect_send(a, IBV_WC_SUCCESS);
		if (consumes_receive(opcode))
			expect_receive(program->b, IBV_WC_SUCCESS);
	}
}

void program_start(struct program *program, enum ibv_qp_type type, enum ibv_mtu mtu,
		   bool expects_silence)
{
	struct endpoint *a = program->a = ENDPOINT(.type = type);
	struct endpoint *b = program->b = ENDPOINT(.type = type);

	for (size_t i = 0; i < COUNT_OF(program->bystanders); i++)
		program->bystanders[i] = ENDPOINT(.pd = a->pd);
	connect_pair(program->bystanders[0], program->bystanders[1]);
	a->attr.path_mtu = b->attr.path_mtu = mtu;
	a->attr.rnr_retry = 0;
	if (expects_silence)
		give_up_quickly(a);
	connect_pair(a, b);
	warm_up(program);
	fill_pattern(a->buffer, USED, 1);
	fill_pattern(b->buffer, USED, 2);
	note(program, "QP type %d, path_mtu %d\n", type, mtu);
}

void program_reconnect(struct program *program, enum ibv_qp_state state, int psn_ahead_by)
{
	struct endpoint *b = program->b;

	b->attr.rq_psn = (query_qp(program->a->qp).sq_psn + (uint32_t)psn_ahead_by) & PSN_MASK;
	move_to(b, IBV_QPS_RESET);
	move_to(b, state);
	program->receives = 0;
	note(program, "reconnected: state %d, PSN %+d, path_mtu %d, access %#x%s\n", state,
	     psn_ahead_by, b->attr.path_mtu, b->attr.qp_access_flags,
	     b->attr.dest_qp_num == program->a->qp->qp_num ? "" : ", elsewhere");
}

struct endpoint *program_add_stranger(struct program *program)
{
	struct endpoint *stranger = ENDPOINT(.type = program->a->qp->qp_type);

	give_up_quickly(stranger);
	stranger->attr.path_mtu = program->b->attr.path_mtu;
	stranger->attr.sq_psn = query_qp(program->b->qp).rq_psn;
	connect_to(stranger, endpoint_address(program->b));
	fill_pattern(stranger->buffer, USED, 3);
	note(program, "a stranger's ");
	return stranger;
}

static enum ibv_mtu random_mtu(void)
{
	return (enum ibv_mtu)random_between(IBV_MTU_256, IBV_MTU_4096);
}

/* Now and then its key is wrong, or it starts before the region. */
static struct ibv_sge random_range(const struct endpoint *owner, uint32_t length)
{
	struct ibv_sge range = buffer_sge(owner, 8 * random_below(LONGEST / 8), length);

	if (one_in(40))
		range.lkey ^= 0x80;
	else if (one_in(40))
		range.addr = (uintptr_t)owner->buffer - 8;
	return range;
}

static void add_random_receive(struct program *program, uint32_t length)
{
	uint32_t room = one_in(10) ? (uint32_t)random_below(length + 1) : length;
	uint32_t split = one_in(3) ? (uint32_t)random_below(room + 1) : room;
	struct ibv_sge first = random_range(program->b, split);
	struct ibv_sge second = random_range(program->b, room - split);

	second.addr += LONGEST;
	add_receive(program, first, second);
}

static enum ibv_wc_status make_random_request(struct program *program, struct endpoint *from,
					      size_t choices)
{
	enum ibv_wr_opcode opcode = opcodes[random_below(choices)];
	uint32_t length = (uint32_t)(one_in(2) ? random_size(LONGEST) : random_below(LONGEST));

	if (is_atomic(opcode) && !one_in(20))
		length = sizeof(uint64_t);

	struct request request = make_request(from, opcode, length);
	struct ibv_sge target = random_range(program->b, length);

	request.sge = random_range(from, length);
	if (from->qp->qp_type != IBV_QPT_UD)
		set_target(&request, target.addr + (one_in(20) ? 4 : 0), target.lkey);
	else if (one_in(10))
		request.wr.wr.ud.remote_qkey++;
	else if (one_in(10))
		request.wr.wr.ud.remote_qpn = program->bystanders[1]->qp->qp_num;
	if (consumes_receive(opcode) && !one_in(10))
		add_random_receive(program, length);
	return program_request(program, from, request);
}

static void misconnect(struct program *program)
{
	struct ibv_qp_attr *attr = &program->b->attr;
	enum ibv_qp_state state = one_in(2) ? IBV_QPS_RTR : IBV_QPS_RTS;
	int psn_ahead_by = 0;

	switch (random_below(8)) {
	case 0:
		state = IBV_QPS_INIT;
		break;
	case 1:
		attr->dest_qp_num = program->bystanders[1]->qp->qp_num ^ 0x1000;
		break;
	case 2:
		attr->qp_access_flags &= (unsigned)random_next();
		break;
	case 3:
	case 4:
		psn_ahead_by = (int)random_below(4) - 1;
		break;
	default:
		attr->path_mtu = random_mtu();
	}
	program_reconnect(program, state, psn_ahead_by);
}

void program_run_at_random(struct program *program)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	enum ibv_qp_type type = types[random_below(COUNT_OF(types))];
	bool is_misconnected = one_in(2);
	size_t wrong_step = is_misconnected ? random_below(STEPS / 3) : STEPS;

	program_start(program, type, random_mtu(), is_misconnected);
	for (size_t step = 0; step < STEPS; step++) {
		if (step == wrong_step && type != IBV_QPT_UD && one_in(8))
			make_random_request(program, program_add_stranger(program),
					    opcode_count(IBV_QPT_UC));
		else if (step == wrong_step)
			misconnect(program);
		make_random_request(program, program->a, opcode_count(type));
	}
}
