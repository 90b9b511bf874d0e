/* Every way in which a key, an address or an access right can be wrong. */
#include "verbs/pair.h"

enum {
	/* The region under test lies inside the buffer, so that a stray byte would show. */
	REGION_START = 4096,
	REGION_SIZE = 8192,
	REQUESTER_FILL = 0xaa,
};

enum flaw {
	JUNK_KEY,
	ZERO_KEY,
	WRONG_KEY_BYTE,
	DEREGISTERED,
	OTHER_PD,
	OTHER_CONTEXT,
	OTHER_DEVICE,
	BEFORE_START,
	ACROSS_END,
	AFTER_END,
	NULL_ADDRESS,
	WRAPPING_ADDRESS,
	NO_RIGHT,
	FLAWS
};

/* Small messages and large ones may take different paths. */
static const uint32_t lengths[] = { 8, 4000 };

static struct ibv_pd *pd_for(const struct endpoint *owner, enum flaw flaw)
{
	switch (flaw) {
	case OTHER_PD:
		return make_pd(owner->context);
	case OTHER_CONTEXT:
		return make_pd(open_device(0));
	case OTHER_DEVICE:
		return make_pd(open_device(1));
	default:
		return owner->pd;
	}
}

static uint64_t address_for(uint64_t start, uint32_t length, enum flaw flaw)
{
	/* Eight bytes are moved in whole words, since an atomic has to stay aligned. */
	uint64_t step = length == 8 ? 8 : 1;

	switch (flaw) {
	case BEFORE_START:
		return start - step;
	case ACROSS_END:
		return start + REGION_SIZE - length + step;
	case AFTER_END:
		return start + REGION_SIZE + 8;
	case NULL_ADDRESS:
		return 0;
	case WRAPPING_ADDRESS:
		return UINT64_MAX - 7;
	default:
		return start;
	}
}

/* `right` is the access flag that the use needs. If that is a remote one, so is the key. */
static struct ibv_sge flawed_range(const struct endpoint *owner, enum flaw flaw, uint32_t length,
				   unsigned right)
{
	unsigned lesser = right & REMOTE_ACCESS ? FULL_ACCESS & ~right : IBV_ACCESS_REMOTE_READ;
	struct ibv_mr *mr = make_mr(pd_for(owner, flaw), owner->buffer + REGION_START, REGION_SIZE,
				    flaw == NO_RIGHT ? lesser : FULL_ACCESS);
	struct ibv_sge range = { address_for((uintptr_t)mr->addr, length, flaw), length,
				 right & REMOTE_ACCESS ? mr->rkey : mr->lkey };

	note_case("flaw %d, %u bytes", flaw, length);
	if (flaw == JUNK_KEY)
		range.lkey = 0xdeadbeef;
	if (flaw == ZERO_KEY)
		range.lkey = 0;
	if (flaw == WRONG_KEY_BYTE)
		range.lkey ^= 0x80;
	if (flaw == DEREGISTERED)
		release(mr);
	return range;
}

static unsigned remote_right(enum ibv_wr_opcode opcode)
{
	if (is_atomic(opcode))
		return IBV_ACCESS_REMOTE_ATOMIC;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

static bool is_fetch(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

static struct pair marked_pair(enum ibv_qp_type type)
{
	struct pair pair = PAIR(.type = type);

	memset(pair.a->buffer, REQUESTER_FILL, pair.a->size);
	return pair;
}

static void expect_untouched(struct pair pair)
{
	expect_filled(pair.a->buffer, pair.a->size, REQUESTER_FILL);
	expect_filled(pair.b->buffer, pair.b->size, 0);
}

static void try_every_flaw(const struct operation *operation,
			   void (*check)(struct pair pair, enum ibv_wr_opcode opcode,
					 enum flaw flaw, uint32_t length))
{
	struct pair pair = marked_pair(operation->type);

	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		for (size_t i = 0; i < (is_atomic(operation->opcode) ? 1 : COUNT_OF(lengths));
		     i++) {
			check(pair, operation->opcode, flaw, lengths[i]);
			reconnect(pair);
		}
	}
}

static void post_with_flawed_rkey(struct pair pair, enum ibv_wr_opcode opcode, enum flaw flaw,
				  uint32_t length)
{
	struct ibv_sge range = flawed_range(pair.b, flaw, length, remote_right(opcode));
	struct request request = prepare(pair, opcode, length);

	set_target(&request, range.addr, range.lkey);
	post(pair.a, request);
}

static void check_rkey(struct pair pair, enum ibv_wr_opcode opcode, enum flaw flaw, uint32_t length)
{
	post_with_flawed_rkey(pair, opcode, flaw, length);
	expect_send(pair.a, IBV_WC_REM_ACCESS_ERR);
	if (consumes_receive(opcode))
		assert_int_not_equal(next_completion(pair.b->recv_cq).status, IBV_WC_SUCCESS);
	else
		assert_ptr_equal(expect_event(pair.b->context, IBV_EVENT_QP_ACCESS_ERR).element.qp,
				 pair.b->qp);
	expect_state(pair.a, IBV_QPS_ERR);
	expect_state(pair.b, IBV_QPS_ERR);
	expect_untouched(pair);
}

TEST_EACH(a_bad_rkey_is_a_remote_access_error, keyed_operations)
{
	try_every_flaw(row, check_rkey);
}

static void check_uc_rkey(struct pair pair, enum ibv_wr_opcode opcode, enum flaw flaw,
			  uint32_t length)
{
	post_with_flawed_rkey(pair, opcode, flaw, length);
	finish(pair, opcode);
	expect_untouched(pair);
}

TEST(uc_silently_drops_a_write_with_a_bad_rkey)
{
	try_every_flaw(&(struct operation)OPERATION(UC, RDMA_WRITE), check_uc_rkey);
}

static void check_lkey(struct pair pair, enum ibv_wr_opcode opcode, enum flaw flaw, uint32_t length)
{
	if (flaw == NO_RIGHT && !is_fetch(opcode))
		return;

	struct request request = prepare(pair, opcode, length);

	request.sge = flawed_range(pair.a, flaw, length, IBV_ACCESS_LOCAL_WRITE);
	request.wr.send_flags = 0;
	post(pair.a, request);

	struct ibv_wc wc = expect_send(pair.a, IBV_WC_LOC_PROT_ERR);

	assert_int_equal(wc.wr_id, request.wr.wr_id);
	assert_int_equal(wc.qp_num, pair.a->qp->qp_num);
	expect_state(pair.a, pair.a->qp->qp_type == IBV_QPT_RC ? IBV_QPS_ERR : IBV_QPS_SQE);
	expect_state(pair.b, IBV_QPS_RTS);
	assert_int_equal(ibv_poll_cq(pair.b->recv_cq, 1, &wc), 0);
	/* A NIC finds the flaw only when the answer comes, after the atomic has taken effect. */
	if (is_atomic(opcode)) {
		assert_int_equal(*(uint64_t *)pair.b->buffer, 1);
		memset(pair.b->buffer, 0, 8);
	}
	expect_untouched(pair);
}

TEST(a_read_with_both_keys_bad_is_refused_by_the_responder)
{
	struct pair pair = marked_pair(IBV_QPT_RC);
	struct request request = prepare(pair, IBV_WR_RDMA_READ, 8);

	request.sge.lkey = request.wr.wr.rdma.rkey = 0xdeadbeef;
	post(pair.a, request);
	expect_send(pair.a, IBV_WC_REM_ACCESS_ERR);
	expect_state(pair.b, IBV_QPS_ERR);
	expect_untouched(pair);
}

TEST_EACH(a_bad_lkey_is_a_protection_error_even_if_unsignaled, operations)
{
	try_every_flaw(row, check_lkey);
}

static void check_receive_lkey(struct pair pair, enum ibv_wr_opcode opcode, enum flaw flaw,
			       uint32_t length)
{
	bool reliable = pair.a->qp->qp_type == IBV_QPT_RC;
	uint64_t wr_id = post_receive_into(pair.b, flawed_range(pair.b, flaw,
								payload_offset(pair.b) + length,
								IBV_ACCESS_LOCAL_WRITE));

	post_op(pair.a, opcode, length);
	assert_int_equal(expect_receive(pair.b, IBV_WC_LOC_PROT_ERR).wr_id, wr_id);
	expect_send(pair.a, reliable ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS);
	expect_state(pair.a, reliable ? IBV_QPS_ERR : IBV_QPS_RTS);
	expect_state(pair.b, IBV_QPS_ERR);
	expect_untouched(pair);
}

TEST_EACH(a_bad_lkey_in_the_receive_is_the_receivers_protection_error, sends)
{
	try_every_flaw(row, check_receive_lkey);
}

TEST_EACH(every_sge_of_a_list_is_checked, transfers)
{
	struct pair pair = PAIR(.type = row->type);
	struct request request = prepare(pair, row->opcode, 16);
	struct ibv_sge sges[] = { buffer_sge(pair.a, 0, 8), buffer_sge(pair.a, pair.a->size, 8) };

	request.wr.sg_list = sges;
	request.wr.num_sge = 2;
	post(pair.a, request);
	expect_send(pair.a, IBV_WC_LOC_PROT_ERR);
}

TEST(a_key_is_checked_when_it_is_used_not_when_it_is_posted)
{
	struct pair pair = marked_pair(IBV_QPT_RC);

	post_receive(pair.b, 8);
	release(pair.b->mr);
	post_op(pair.a, IBV_WR_SEND, 8);
	expect_receive(pair.b, IBV_WC_LOC_PROT_ERR);
	expect_untouched(pair);
}

TEST_EACH(a_key_that_has_worked_stops_working_when_deregistered, keyed_operations)
{
	struct pair pair = PAIR();

	post(pair.a, prepare(pair, row->opcode, 8));
	finish(pair, row->opcode);
	release(pair.b->mr);
	assert_int_equal(try_post_receive(pair.b, 0, NULL, 0), 0);
	post_op(pair.a, row->opcode, 8);
	expect_send(pair.a, IBV_WC_REM_ACCESS_ERR);
}

TEST_EACH(the_last_bytes_of_a_region_are_in_reach_with_only_the_right_needed, keyed_operations)
{
	struct pair pair = PAIR();
	struct request request = prepare(pair, row->opcode, 8);
	struct ibv_mr *mr = make_mr(pair.b->pd, pair.b->buffer + 8, 8,
				    IBV_ACCESS_LOCAL_WRITE | remote_right(row->opcode));

	set_target(&request, (uintptr_t)mr->addr, mr->rkey);
	post(pair.a, request);
	finish(pair, row->opcode);
}

static const struct operation keyed_transfers[] = { WRITES(RC), WRITES(UC),
						    OPERATION(RC, RDMA_READ) };

TEST_EACH(no_key_is_checked_for_zero_bytes, keyed_transfers)
{
	struct pair pair = PAIR(.type = row->type);

	for (int sges = 0; sges <= 1; sges++) {
		struct request request = prepare(pair, row->opcode, 0);

		request.wr.num_sge = sges;
		request.sge = (struct ibv_sge){ .lkey = 0xdeadbeef };
		set_target(&request, 0x1234, 0xdeadbeef);
		post(pair.a, request);
		finish(pair, row->opcode);
	}
}

static void expect_invalid_request(struct pair pair, enum ibv_wr_opcode opcode)
{
	expect_send(pair.a, IBV_WC_REM_INV_REQ_ERR);
	if (!consumes_receive(opcode))
		assert_ptr_equal(expect_event(pair.b->context, IBV_EVENT_QP_REQ_ERR).element.qp,
				 pair.b->qp);
	expect_state(pair.a, IBV_QPS_ERR);
	expect_state(pair.b, IBV_QPS_ERR);
	expect_untouched(pair);
}

TEST_EACH(an_operation_that_the_responder_has_not_enabled_is_invalid, keyed_operations)
{
	struct pair pair = marked_pair(IBV_QPT_RC);

	pair.b->attr.qp_access_flags &= ~remote_right(row->opcode);
	assert_int_equal(try_modify(pair.b, IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS), 0);
	post(pair.a, prepare(pair, row->opcode, 8));
	expect_invalid_request(pair, row->opcode);
}

TEST_EACH(a_responder_without_read_resources_refuses_reads_and_atomics, fetches)
{
	struct pair pair = marked_pair(IBV_QPT_RC);

	pair.b->attr.max_dest_rd_atomic = 0;
	reconnect(pair);
	post_op(pair.a, row->opcode, 8);
	expect_invalid_request(pair, row->opcode);
}

TEST(a_send_needs_no_access_flags)
{
	struct pair pair = UNCONNECTED_PAIR();

	pair.a->attr.qp_access_flags = pair.b->attr.qp_access_flags = 0;
	pair_connect(pair);
	expect_delivery(pair.a, pair.b);
}

TEST_EACH(a_misaligned_atomic_is_invalid, atomics)
{
	struct pair pair = marked_pair(IBV_QPT_RC);

	for (uint64_t offset = 1; offset < 8; offset++) {
		pair.a->remote.buffer += offset;
		post_op(pair.a, row->opcode, 8);
		expect_invalid_request(pair, row->opcode);
		reconnect(pair);
	}
}

TEST_EACH(a_send_longer_than_the_receive_is_a_length_error, sends)
{
	struct pair pair = marked_pair(row->type);

	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		uint64_t wr_id = post_receive(pair.b, lengths[i] - 1);

		post_op(pair.a, row->opcode, lengths[i]);
		assert_int_equal(expect_receive(pair.b, IBV_WC_LOC_LEN_ERR).wr_id, wr_id);
		expect_send(pair.a,
			    row->type == IBV_QPT_RC ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_SUCCESS);
		expect_filled(pair.b->buffer + payload_offset(pair.b) + lengths[i] - 1, 64, 0);
		if (row->type == IBV_QPT_RC)
			expect_state(pair.b, IBV_QPS_ERR);
		reconnect(pair);
	}
}

static void respond_and_sleep(struct peer *parent, const void *argument)
{
	struct endpoint *b = ENDPOINT(.channel = true);

	(void)argument;
	assert_int_equal(ibv_req_notify_cq(b->recv_cq, 0), 0);
	move_to(b, IBV_QPS_INIT);
	post_receive(b, 8);
	connect_peer(b, parent);
	REQUIRE(readable_within(b->channel->fd, PATIENCE_MS));
	expect_receive(b, IBV_WC_WR_FLUSH_ERR);
	expect_event(b->context, IBV_EVENT_QP_ACCESS_ERR);
	expect_state(b, IBV_QPS_ERR);
}

TEST(a_responder_asleep_in_another_process_learns_of_the_error)
{
	struct peer *peer = peer_start(respond_and_sleep, NULL);
	struct endpoint *a = ENDPOINT();

	connect_peer(a, peer);
	a->remote.rkey ^= 1;
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	expect_send(a, IBV_WC_REM_ACCESS_ERR);
}

TEST(a_connection_between_devices_takes_the_keys_of_the_responders_device)
{
	struct pair pair = pair_connect((struct pair){ ENDPOINT(), ENDPOINT(.device = 1) });

	assert_int_not_equal(ibv_get_device_guid(pair.a->context->device),
			     ibv_get_device_guid(pair.b->context->device));
	expect_delivery(pair.a, pair.b);
	post_op(pair.a, IBV_WR_RDMA_READ, 8);
	expect_send(pair.a, IBV_WC_SUCCESS);
	pair.a->remote.rkey = make_mr(pair.a->pd, pair.b->buffer, 8, FULL_ACCESS)->rkey;
	post_op(pair.a, IBV_WR_RDMA_READ, 8);
	expect_send(pair.a, IBV_WC_REM_ACCESS_ERR);
}

int main(int argc, char **argv)
{
	setenv("VERBENA_DEVICES", "2", 1);
	return run_suite(argc, argv);
}

/* On the wire, the response and the NAK arrive in one batch. */
TEST(a_read_succeeds_although_the_one_behind_it_fails)
{
	struct pair pair = PAIR();
	struct request good = prepare(pair, IBV_WR_RDMA_READ, 64), bad = good;
	struct ibv_send_wr *refused;

	good.wr.sg_list = bad.wr.sg_list = &good.sge;
	good.wr.next = &bad.wr;
	bad.wr.wr.rdma.remote_addr--;
	assert_int_equal(ibv_post_send(pair.a->qp, &good.wr, &refused), 0);
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_send(pair.a, IBV_WC_REM_ACCESS_ERR);
}
