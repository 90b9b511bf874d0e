/*
 * Random batches of requests, compared with a model of both buffers. Both sides draw the same
 * batches from the seed, so they need not share a process.
 */
#include "verbs/pair.h"

#include <arpa/inet.h>

enum {
	BATCHES = 120,
	BATCH = 4,
	SGES = 5,
	INLINE_BYTES = 128,
	/*
	 * Each request of a batch keeps to a lane of its own, and each SGE to a cell of the lane.
	 */
	CELL = 5000,
	LANE = SGES * CELL + 8,
	SIZE = BATCH * LANE,
	/* The buffers start and end in the middle of a page. */
	SKEW = 1000,
};

struct list {
	int count;
	struct {
		size_t offset;
		uint32_t length;
	} parts[SGES];
};

struct step {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	unsigned flags;
	uint64_t operand;
	struct list local, remote;
};

struct run {
	enum ibv_qp_type type;
	struct endpoint *requester, *responder; /* NULL if in the other process */
	struct peer *other;
	uint8_t *requester_model, *responder_model;
};

static struct list random_list(size_t lane, uint32_t length)
{
	struct list list = { .count = (int)random_between((length + CELL - 1) / CELL, SGES) };
	size_t first_cell = random_below(SGES);

	for (int i = 0; i < list.count; i++) {
		size_t room_after = (size_t)(list.count - 1 - i) * CELL;
		size_t part = random_between(length > room_after ? length - room_after : 0,
					     length < CELL ? length : CELL);

		list.parts[i].length = (uint32_t)part;
		list.parts[i].offset = lane + (first_cell + (size_t)i) % SGES * CELL +
				       random_between(0, CELL - part);
		length -= (uint32_t)part;
	}
	return list;
}

static struct list single_range(size_t offset, uint32_t length)
{
	return (struct list){ .count = 1, .parts = { { offset, length } } };
}

static enum ibv_wr_opcode random_opcode(enum ibv_qp_type type)
{
	for (;;) {
		const struct operation *operation = &operations[random_below(COUNT_OF(operations))];

		if (operation->type == type)
			return operation->opcode;
	}
}

/* The last step of a batch is a signaled SEND: its completions show that all are done. */
static struct step random_step(enum ibv_qp_type type, size_t index)
{
	bool last = index == BATCH - 1;
	size_t lane = index * LANE;
	struct step step = { .opcode = last ? IBV_WR_SEND : random_opcode(type) };

	step.operand = random_next();
	step.flags = last || random_below(2) ? IBV_SEND_SIGNALED : 0;
	if (is_atomic(step.opcode)) {
		step.length = 8;
		step.local = single_range(lane + random_below(CELL), 8);
		step.remote = single_range(lane + 8 * random_below(LANE / 8), 8);
		return step;
	}
	step.length = (uint32_t)random_size((size_t)SGES * CELL);
	if (step.opcode != IBV_WR_RDMA_READ && step.length <= INLINE_BYTES && random_below(2))
		step.flags |= IBV_SEND_INLINE;
	step.local = random_list(lane, step.length);
	if (is_send(step.opcode))
		step.remote = random_list(
			lane, step.length + (uint32_t)random_size(SGES * CELL - step.length));
	else
		step.remote = single_range(lane + random_below(LANE - step.length), step.length);
	return step;
}

static void copy_between(uint8_t *to, const struct list *to_list, const uint8_t *from,
			 const struct list *from_list, uint32_t length)
{
	static uint8_t message[LANE];
	size_t at = 0;

	for (int i = 0; i < from_list->count; at += from_list->parts[i++].length)
		memcpy(message + at, from + from_list->parts[i].offset, from_list->parts[i].length);
	at = 0;
	for (int i = 0; at < length; at += to_list->parts[i++].length)
		memcpy(to + to_list->parts[i].offset, message + at,
		       to_list->parts[i].length < length - at ? to_list->parts[i].length
							      : length - at);
}

static uint64_t target_word(const struct run *run, const struct step *step)
{
	uint64_t word;

	memcpy(&word, run->responder_model + step->remote.parts[0].offset, sizeof(word));
	return word;
}

static bool swap_matches(const struct step *step)
{
	return step->operand % 2;
}

static void apply_to_model(const struct run *run, const struct step *step)
{
	if (step->opcode != IBV_WR_RDMA_READ && !is_atomic(step->opcode)) {
		copy_between(run->responder_model, &step->remote, run->requester_model,
			     &step->local, step->length);
		return;
	}
	copy_between(run->requester_model, &step->local, run->responder_model, &step->remote,
		     step->length);
	if (!is_atomic(step->opcode))
		return;

	uint64_t word = target_word(run, step);

	if (step->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		word += step->operand;
	else if (swap_matches(step))
		word = step->operand;
	memcpy(run->responder_model + step->remote.parts[0].offset, &word, sizeof(word));
}

static int to_sges(const struct endpoint *endpoint, const struct list *list, struct ibv_sge *sges)
{
	for (int i = 0; i < list->count; i++)
		sges[i] = buffer_sge(endpoint, list->parts[i].offset, list->parts[i].length);
	return list->count;
}

static void post_receives(const struct run *run, const struct step *steps)
{
	struct ibv_sge sges[SGES];

	for (size_t i = 0; i < BATCH; i++) {
		int count = to_sges(run->responder, &steps[i].remote, sges);

		if (consumes_receive(steps[i].opcode))
			assert_int_equal(try_post_receive(run->responder, i, sges,
							  is_send(steps[i].opcode) ? count : 0),
					 0);
	}
}

static struct request to_request(const struct run *run, const struct step *step)
{
	struct endpoint *a = run->requester;
	struct request request = make_request(a, step->opcode, step->length);

	request.wr.send_flags = step->flags;
	request.wr.imm_data = htonl((uint32_t)step->operand);
	set_target(&request, a->remote.buffer + step->remote.parts[0].offset, a->remote.rkey);
	if (step->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		request.wr.wr.atomic.compare_add = step->operand;
	if (step->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		request.wr.wr.atomic.compare_add = target_word(run, step) + !swap_matches(step);
		request.wr.wr.atomic.swap = step->operand;
	}
	return request;
}

static void run_requests(const struct run *run, const struct step *steps)
{
	struct ibv_send_wr list[BATCH], *bad;
	struct ibv_sge sges[BATCH][SGES];

	for (size_t i = 0; i < BATCH; i++) {
		list[i] = to_request(run, &steps[i]).wr;
		list[i].num_sge = to_sges(run->requester, &steps[i].local, sges[i]);
		list[i].sg_list = sges[i];
		list[i].next = i + 1 < BATCH ? &list[i + 1] : NULL;
	}
	assert_int_equal(ibv_post_send(run->requester->qp, list, &bad), 0);
	for (size_t i = 0; i < BATCH; i++)
		if (steps[i].flags & IBV_SEND_SIGNALED)
			assert_int_equal(expect_send(run->requester, IBV_WC_SUCCESS).wr_id,
					 list[i].wr_id);
}

static void check_receives(const struct run *run, const struct step *steps)
{
	for (size_t i = 0; i < BATCH; i++) {
		if (!consumes_receive(steps[i].opcode))
			continue;

		struct ibv_wc wc = expect_receive(run->responder, IBV_WC_SUCCESS);

		assert_int_equal(wc.wr_id, i);
		assert_int_equal(wc.byte_len, steps[i].length);
		if (steps[i].opcode != IBV_WR_SEND)
			assert_int_equal(ntohl(wc.imm_data), (uint32_t)steps[i].operand);
	}
}

static void run_batch(const struct run *run)
{
	struct step steps[BATCH];

	for (size_t i = 0; i < BATCH; i++)
		steps[i] = random_step(run->type, i);
	if (run->responder)
		post_receives(run, steps);
	if (run->other)
		peer_sync(run->other);
	if (run->requester)
		run_requests(run, steps);
	if (run->responder)
		check_receives(run, steps);
	for (size_t i = 0; i < BATCH; i++)
		apply_to_model(run, &steps[i]);
	if (run->requester)
		REQUIRE(memcmp(run->requester->buffer, run->requester_model, SIZE) == 0);
	if (run->responder)
		REQUIRE(memcmp(run->responder->buffer, run->responder_model, SIZE) == 0);
	if (run->other)
		peer_sync(run->other);
}

static void run_batches(struct run run)
{
	run.requester_model = heap_memory(SIZE);
	run.responder_model = heap_memory(SIZE);
	fill_pattern(run.requester_model, SIZE, 1);
	fill_pattern(run.responder_model, SIZE, 2);
	random_restart(run.type);
	for (int i = 0; i < BATCHES; i++) {
		note_case("batch %d", i);
		run_batch(&run);
	}
}

static struct endpoint *open_side(enum ibv_qp_type type, uint64_t pattern)
{
	uint8_t *buffer = (uint8_t *)heap_memory(SKEW + SIZE) + SKEW;

	fill_pattern(buffer, SIZE, pattern);
	return ENDPOINT(.type = type, .buffer = buffer, .size = SIZE, .sges = SGES,
			.inline_bytes = INLINE_BYTES);
}

TEST_EACH(random_transfers_match_the_model_in_one_process, connected_services)
{
	struct run run = { .type = row->type,
			   .requester = open_side(row->type, 1),
			   .responder = open_side(row->type, 2) };

	connect_pair(run.requester, run.responder);
	run_batches(run);
}

static void respond(struct peer *parent, const void *argument)
{
	const struct service *service = argument;
	struct run run = { .type = service->type,
			   .responder = open_side(service->type, 2),
			   .other = parent };

	connect_peer(run.responder, parent);
	run_batches(run);
}

TEST_EACH(random_transfers_match_the_model_across_processes, connected_services)
{
	struct run run = { .type = row->type, .other = peer_start(respond, row) };

	run.requester = open_side(row->type, 1);
	connect_peer(run.requester, run.other);
	run_batches(run);
}

enum {
	LARGE = (9 << 20) + 1
};

static void echo_large_message(struct peer *parent, const void *argument)
{
	struct endpoint *b = ENDPOINT(.size = LARGE);

	(void)argument;
	connect_peer(b, parent);
	post_receive(b, LARGE);
	assert_int_equal(expect_receive(b, IBV_WC_SUCCESS).byte_len, LARGE);
	peer_linger(parent);
}

TEST(a_message_of_many_megabytes_goes_there_and_back)
{
	struct peer *peer = peer_start(echo_large_message, NULL);
	struct endpoint *a = ENDPOINT(.size = LARGE);

	connect_peer(a, peer);
	fill_pattern(a->buffer, LARGE, 1);
	post_op(a, IBV_WR_SEND, LARGE);
	expect_send(a, IBV_WC_SUCCESS);
	memset(a->buffer, 0, LARGE);
	post_op(a, IBV_WR_RDMA_READ, LARGE);
	expect_send(a, IBV_WC_SUCCESS);
	expect_pattern(a->buffer, LARGE, 1);
}
