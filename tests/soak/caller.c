/* A call: random requests to another worker's buffer, of which the caller keeps a mirror. */
#include "soak/worker.h"

enum {
	LARGEST_BUFFER = 256 << 10,
	MOST_REQUESTS = 24,
};

static struct call {
	worker_id server;
	struct endpoint *endpoint; /* NULL between calls */
	struct buffer staging;
	uint8_t *mirror; /* NULL until the answer comes */
	size_t size;
	bool is_calm, is_pending;
	size_t requests_left;
	uint32_t messages;
	struct request request;
	size_t offset;
	uint64_t deadline;
} calls[SEATS];

static void expect_progress(struct call *call)
{
	call->deadline = now_us() + (uint64_t)PATIENCE_MS * 1000;
}

static void dial(const struct home *home, struct call *call, worker_id server)
{
	size_t size = sizeof(uint64_t) * (1 + random_size(LARGEST_BUFFER / sizeof(uint64_t)));

	*call = (struct call){ .server = server,
			       .staging = buffer_make(size),
			       .size = size,
			       .is_calm = board->is_calm,
			       .requests_left = random_between(1, MOST_REQUESTS) };
	call->endpoint = endpoint_on((struct endpoint_options){ .pd = home->pd }, call->staging);
	send_letter(server, (struct letter){ .kind = CALL,
					     .address = endpoint_address(call->endpoint),
					     .size = size,
					     .is_calm = call->is_calm });
	expect_progress(call);
}

void take_answer(const struct letter *letter)
{
	struct call *call = &calls[letter->from % SEATS];

	if (!call->endpoint || call->server != letter->from)
		return;
	call->mirror = heap_memory(call->size);
	fill_pattern(call->mirror, call->size, letter->seed);
	endpoint_connect(call->endpoint, letter->address, call->is_calm);
}

static void hang_up(struct call *call, bool is_whole)
{
	endpoint_close(call->endpoint);
	send_letter(call->server,
		    (struct letter){ .kind = HANG_UP,
				     .is_whole = is_whole,
				     .digest = is_whole ? digest_of(call->mirror, call->size) : 0,
				     .messages = call->messages });
	if (call->mirror)
		release(call->mirror);
	buffer_free(call->staging);
	board->seats[self % SEATS].calm_calls += call->is_calm;
	call->endpoint = NULL;
}

static void post_next(struct call *call)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND_WITH_IMM,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	enum ibv_wr_opcode opcode = opcodes[random_below(COUNT_OF(opcodes))];
	size_t most =
		is_send(opcode) && call->size > LONGEST_MESSAGE ? LONGEST_MESSAGE : call->size;
	uint32_t length = is_atomic(opcode) ? sizeof(uint64_t) : 1 + random_size(most - 1);
	struct endpoint *endpoint = call->endpoint;

	call->offset = random_between(0, call->size - length);
	if (is_atomic(opcode))
		call->offset -= call->offset % sizeof(uint64_t);
	call->request = make_request(endpoint, opcode, length);
	call->request.wr.imm_data = call->messages;
	set_target(&call->request, endpoint->remote.buffer + call->offset, endpoint->remote.rkey);
	fill_pattern(endpoint->buffer, length,
		     is_send(opcode) ? endpoint->qp->qp_num + call->messages++ : random_next());
	begin(POSTING);
	post(endpoint, call->request);
	call->is_pending = true;
	expect_progress(call);
}

static void compare_with_mirror(struct call *call)
{
	enum ibv_wr_opcode opcode = call->request.wr.opcode;
	uint8_t *mirrored = call->mirror + call->offset;

	if (opcode == IBV_WR_RDMA_WRITE)
		memcpy(mirrored, call->endpoint->buffer, call->request.sge.length);
	else if (!is_send(opcode))
		REQUIRE(!memcmp(mirrored, call->endpoint->buffer, call->request.sge.length));
	if (is_atomic(opcode))
		++*(uint64_t *)(void *)mirrored;
	board->requests++;
}

static void poll_request(struct call *call)
{
	struct ibv_wc completion;
	int polled = ibv_poll_cq(call->endpoint->send_cq, 1, &completion);

	if (!polled)
		return;
	REQUIRE(polled == 1 && completion.wr_id == call->request.wr.wr_id);
	call->is_pending = false;
	if (completion.status) {
		excuse(completion.status, call->server);
		hang_up(call, false);
		return;
	}
	compare_with_mirror(call);
	if (!--call->requests_left)
		hang_up(call, true);
}

bool step_call(const struct home *home, unsigned seat)
{
	struct call *call = &calls[seat];
	worker_id server = board->seats[seat].worker;

	if (!call->endpoint) {
		if (server && !board->is_closing)
			dial(home, call, server);
		return call->endpoint;
	}
	if (now_us() > call->deadline)
		FAIL("worker %u waits in vain for %s of worker %u", self,
		     call->is_pending ? "a completion" : "the answer", call->server);
	/* The survivors always wait for the error, and others give up at any moment. */
	if (is_dead(call->server) &&
	    (!call->mirror || (self % SEATS >= SURVIVORS && !random_below(8))))
		hang_up(call, false);
	else if (call->mirror && !call->is_pending)
		post_next(call);
	if (call->endpoint && call->is_pending)
		poll_request(call);
	return true;
}
