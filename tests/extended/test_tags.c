/* Tag-matching SRQs: the list, eager messages, the unexpected count and the limits. */
#include "extended/tags.h"

enum {
	LENGTH = 40,
	HEADER = sizeof(struct ibv_tmh),
	/* The first of the slots that take unmatched messages. */
	SPARE = 100,
};

static struct matcher *m;
static struct endpoint *sender;

static void set_up_with(uint32_t tags, uint32_t operations)
{
	m = make_matcher(tags, operations);
	sender = partner_of(m->endpoint);
	for (size_t i = 0; i < 8; i++)
		post_slot(m->endpoint, SPARE + i);
}

static void set_up(void)
{
	set_up_with(16, 16);
}

static void send_eager(uint64_t tag)
{
	send_tagged(sender, IBV_TMH_EAGER, tag, LENGTH, tag);
}

TEST(the_advertised_limits_can_be_asked_for_and_no_more)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_tm_caps caps = extended_limits(pd->context).tm_caps;
	struct ibv_srq_init_attr_ex attr = tag_srq_attributes(pd, make_cq_ex(pd->context, 4, 0));

	assert_true(caps.flags & IBV_TM_CAP_RC);
	assert_true(caps.max_rndv_hdr_size >= sizeof(struct rendezvous));
	assert_true(caps.max_sge >= 1);
	attr.tm_cap = (struct ibv_tm_cap){ caps.max_num_tags, caps.max_ops };
	own_srq(ibv_create_srq_ex(pd->context, &attr));
	attr.tm_cap = (struct ibv_tm_cap){ caps.max_num_tags + 1, caps.max_ops };
	expect_refusal(ibv_create_srq_ex(pd->context, &attr), EINVAL);
	attr.tm_cap = (struct ibv_tm_cap){ caps.max_num_tags, caps.max_ops + 1 };
	expect_refusal(ibv_create_srq_ex(pd->context, &attr), EINVAL);
}

TEST(creation_needs_a_cq_tags_and_the_type)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_srq_init_attr_ex good = tag_srq_attributes(pd, make_cq_ex(pd->context, 4, 0));
	struct ibv_srq_init_attr_ex bad[] = { good, good, good, good, good, good, good };

	bad[0].comp_mask &= ~(uint32_t)IBV_SRQ_INIT_ATTR_CQ;
	bad[1].cq = NULL;
	bad[2].tm_cap.max_num_tags = 0;
	bad[3].srq_type = IBV_SRQT_BASIC;
	bad[4].srq_type = IBV_SRQT_TM + 1;
	bad[5].comp_mask &= ~(uint32_t)IBV_SRQ_INIT_ATTR_TM;
	bad[6].comp_mask &= ~(uint32_t)IBV_SRQ_INIT_ATTR_PD;
	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		note_case("mistake %zu", i);
		expect_refusal(ibv_create_srq_ex(pd->context, &bad[i]), EINVAL);
	}
}

TEST(the_srq_and_its_cq_are_busy_while_in_use)
{
	set_up();
	add_tag(m, 1, 7, EXACT);
	assert_int_equal(ibv_destroy_srq(m->srq), EBUSY);
	release(m->endpoint->qp);
	assert_int_equal(ibv_destroy_cq(ibv_cq_ex_to_cq(m->cq)), EBUSY);
}

TEST(only_rc_attaches)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_UD };

	set_up();
	for (size_t i = 0; i < COUNT_OF(types); i++) {
		struct ibv_qp_init_attr init = { .send_cq = m->endpoint->send_cq,
						 .recv_cq = m->endpoint->recv_cq,
						 .srq = m->srq,
						 .qp_type = types[i] };

		expect_refusal(ibv_create_qp(m->srq->pd, &init), EINVAL);
	}
}

TEST(the_program_cannot_use_the_send_queue)
{
	set_up();
	assert_int_not_equal(try_post(m->endpoint, make_request(m->endpoint, IBV_WR_SEND, 0)), 0);

	struct endpoint *roomy = ENDPOINT(.srq = m->srq);

	partner_of(roomy);
	assert_int_not_equal(try_post(roomy, make_request(roomy, IBV_WR_RDMA_WRITE, 8)), 0);
}

TEST(a_plain_srq_takes_no_operations)
{
	struct matcher plain = { .srq = make_srq(make_pd(open_device(0)), 4, 1) };
	struct ibv_ops_wr wr = make_operation(&plain, IBV_WR_TAG_SYNC);

	assert_int_not_equal(try_operation(&plain, &wr), 0);
}

TEST(an_eager_match_strips_the_header)
{
	const uint64_t tag = 0x8877665544332211;

	set_up();
	add_tag(m, 1, tag, EXACT);
	send_eager(tag);

	struct completion match = expect_match(m, 1);

	assert_int_equal(match.tm.tag, tag);
	assert_int_equal(match.tm.priv, APP_CONTEXT);
	assert_int_equal(match.wc.byte_len, LENGTH);
	assert_int_equal(match.wc.qp_num, m->endpoint->qp->qp_num);
	expect_pattern(slot_of(m->endpoint, 1), LENGTH, tag);
	expect_filled(slot_of(m->endpoint, 1) + LENGTH, SLOT - LENGTH, 0);
	expect_no_completion(m->endpoint->recv_cq);
}

TEST(eager_payloads_of_any_size_arrive)
{
	set_up();
	for (uint64_t turn = 0; turn < 60; turn++) {
		uint32_t length = turn ? (uint32_t)random_size(3 * (size_t)PAGE) : 0;
		struct ibv_sge sge = buffer_sge(m->endpoint, 0, length);
		struct ibv_ops_wr wr = make_addition(m, length ? &sge : NULL, 0, 7, EXACT);

		note_case("%u bytes", length);
		assert_int_equal(try_operation(m, &wr), 0);
		expect_operation(m, IBV_WC_TM_ADD, 0);
		send_tagged(sender, IBV_TMH_EAGER, 7, length, turn);
		assert_int_equal(expect_match(m, 0).wc.byte_len, length);
		expect_pattern(m->endpoint->buffer, length, turn);
	}
}

TEST(the_header_may_be_inline_or_span_sges)
{
	struct ibv_tmh header = tag_header(IBV_TMH_EAGER, 7);

	set_up();
	memcpy(sender->buffer, &header, 10);
	memcpy(sender->buffer + PAGE, (char *)&header + 10, HEADER - 10);
	fill_pattern(sender->buffer + PAGE + HEADER - 10, LENGTH, 1);
	for (size_t slot = 0; slot < 2; slot++) {
		struct ibv_sge sges[] = { buffer_sge(sender, 0, 10),
					  buffer_sge(sender, PAGE, HEADER - 10 + LENGTH) };
		struct request request = make_request(sender, IBV_WR_SEND, 0);

		request.wr.sg_list = sges;
		request.wr.num_sge = 2;
		request.wr.send_flags |= slot ? IBV_SEND_INLINE : 0;
		add_tag(m, slot, 7, EXACT);
		assert_int_equal(outcome_of(sender, request), IBV_WC_SUCCESS);
		expect_match(m, slot);
		expect_pattern(slot_of(m->endpoint, slot), LENGTH, 1);
	}
}

TEST(a_match_needs_no_ordinary_receive)
{
	m = make_matcher(4, 4);
	sender = partner_of(m->endpoint);
	add_tag(m, 1, 7, EXACT);
	send_eager(7);
	expect_match(m, 1);
}

TEST(an_eager_message_must_fit_its_buffer)
{
	struct ibv_tmh header = tag_header(IBV_TMH_EAGER, 7);

	set_up();
	add_tag(m, 1, 7, EXACT);
	memset(sender->buffer, 0xff, PAGE);
	memcpy(sender->buffer, &header, HEADER);
	post_op(sender, IBV_WR_SEND, HEADER + SLOT + 1);
	expect_send(sender, IBV_WC_REM_INV_REQ_ERR);

	struct ibv_wc wc = next_tm(m).wc;

	assert_int_equal(wc.status, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(wc.wr_id, 1);
	expect_filled(slot_of(m->endpoint, 2), SLOT, 0);
}

TEST(a_tag_with_a_bad_key_fails_when_it_matches)
{
	struct ibv_tmh header = tag_header(IBV_TMH_EAGER, 7);

	set_up();

	struct ibv_sge sge = sge_at(m->endpoint->buffer, SLOT, ~m->endpoint->mr->lkey);
	struct ibv_ops_wr wr = make_addition(m, &sge, 1, 7, EXACT);

	assert_int_equal(try_operation(m, &wr), 0);
	expect_operation(m, IBV_WC_TM_ADD, 0);
	memcpy(sender->buffer, &header, HEADER);
	post_op(sender, IBV_WR_SEND, HEADER + LENGTH);
	expect_send(sender, IBV_WC_REM_OP_ERR);
	assert_int_equal(next_tm(m).wc.status, IBV_WC_LOC_PROT_ERR);
}

TEST(an_unexpected_message_arrives_whole)
{
	set_up();
	add_tag(m, 1, 7, EXACT);
	send_eager(8);

	struct completion arrival = expect_unexpected(m, SPARE);

	assert_int_equal(arrival.tm.tag, 0);
	assert_int_equal(arrival.wc.byte_len, HEADER + LENGTH);
	assert_memory_equal(slot_of(m->endpoint, SPARE), sender->buffer, HEADER + LENGTH);
}

TEST(a_message_without_a_tag_neither_matches_nor_counts)
{
	set_up();
	add_tag(m, 1, 0, 0);
	send_tagged(sender, IBV_TMH_NO_TAG, 7, LENGTH, 1);

	struct completion arrival = expect_tm(m, IBV_WC_TM_NO_TAG, SPARE, 0);

	assert_int_equal(arrival.tm.tag, 0);
	assert_int_equal(arrival.wc.byte_len, HEADER + LENGTH);
	assert_memory_equal(slot_of(m->endpoint, SPARE), sender->buffer, HEADER + LENGTH);

	/* Such a message needs only the opcode of its header. */
	post_op(sender, IBV_WR_SEND, 1);
	assert_int_equal(expect_tm(m, IBV_WC_TM_NO_TAG, SPARE + 1, 0).wc.byte_len, 1);
	post_sync(m);
	expect_operation(m, IBV_WC_TM_SYNC, 0);
}

TEST(the_mask_picks_the_bits_that_count)
{
	set_up();
	add_tag(m, 1, 0x1200, 0xff00);
	send_eager(0x1300);
	expect_unexpected(m, SPARE);
	send_eager(0xabcd00001234);
	assert_int_equal(expect_match(m, 1).tm.tag, 0xabcd00001234);
}

TEST(a_tag_with_bits_outside_its_mask_never_matches)
{
	set_up();
	add_tag(m, 1, 0x1234, 0xff00);
	send_eager(0x1234);
	expect_unexpected(m, SPARE);
}

TEST(the_oldest_matching_tag_wins_and_matches_once)
{
	static const uint64_t masks[] = { 0xff, EXACT, 0, EXACT, 0xff, 0xf };

	set_up();
	add_tag(m, 50, 0x99, EXACT);
	for (size_t i = 0; i < COUNT_OF(masks); i++)
		add_tag(m, i, 0x1234 & masks[i], masks[i]);
	for (size_t i = 0; i < COUNT_OF(masks); i++) {
		send_eager(0x1234);
		expect_match(m, i);
	}
	send_eager(0x1234);
	expect_unexpected(m, SPARE);
}

TEST(attached_qps_share_the_list)
{
	set_up();

	struct endpoint *second = attach_qp(m), *other_sender = partner_of(second);

	add_tag(m, 1, 7, EXACT);
	add_tag(m, 2, 7, EXACT);
	send_tagged(other_sender, IBV_TMH_EAGER, 7, LENGTH, 1);
	assert_int_equal(expect_match(m, 1).wc.qp_num, second->qp->qp_num);
	release(second->qp);
	send_eager(7);
	assert_int_equal(expect_match(m, 2).wc.qp_num, m->endpoint->qp->qp_num);
}

TEST(a_deleted_tag_does_not_match)
{
	set_up();
	add_tag(m, 1, 7, EXACT);

	uint32_t middle = add_tag(m, 2, 7, EXACT);

	add_tag(m, 3, 7, EXACT);
	post_deletion(m, middle);
	expect_operation(m, IBV_WC_TM_DEL, 0);
	for (int i = 0; i < 3; i++)
		send_eager(7);
	expect_match(m, 1);
	expect_match(m, 3);
	expect_unexpected(m, SPARE);
}

TEST(deleting_a_consumed_tag_is_an_error_that_harms_nothing)
{
	set_up();

	uint32_t handle = add_tag(m, 1, 7, EXACT);

	send_eager(7);
	post_deletion(m, handle);
	expect_match(m, 1);

	struct ibv_wc wc = next_tm(m).wc;

	assert_int_equal(wc.status, IBV_WC_TM_ERR);
	assert_int_equal(wc.wr_id, OPERATION_ID);
	add_tag(m, 2, 7, EXACT);
	send_eager(7);
	expect_match(m, 2);
}

TEST(malformed_operations_are_refused)
{
	set_up();

	uint32_t count = extended_limits(m->srq->context).tm_caps.max_sge + 1;
	struct ibv_ops_wr wr =
		make_addition(m, heap_memory(count * sizeof(struct ibv_sge)), 1, 7, EXACT);

	wr.tm.add.num_sge = (int)count;
	assert_int_equal(try_operation(m, &wr), EINVAL);
	wr = make_operation(m, IBV_WR_TAG_SYNC + 1);
	assert_int_equal(try_operation(m, &wr), EINVAL);
	wr = make_operation(m, IBV_WR_TAG_DEL);
	wr.tm.handle = UINT32_MAX;
	if (try_operation(m, &wr) == 0)
		assert_int_equal(next_tm(m).wc.status, IBV_WC_TM_ERR);
	add_tag(m, 1, 7, EXACT);
}

TEST(a_tag_added_out_of_step_waits_for_a_sync)
{
	set_up();
	add_tag(m, 1, 5, EXACT);
	send_eager(7);
	post_tag(m, 2, 7, EXACT);
	expect_unexpected(m, SPARE);
	expect_operation(m, IBV_WC_TM_ADD, IBV_WC_TM_SYNC_REQ);
	send_eager(7);
	expect_unexpected(m, SPARE + 1);

	/* A tag that was added in step goes on matching. */
	send_eager(5);
	expect_match(m, 1);

	m->handled = 1;
	post_sync(m);
	expect_operation(m, IBV_WC_TM_SYNC, IBV_WC_TM_SYNC_REQ);
	send_eager(7);
	expect_unexpected(m, SPARE + 2);

	m->handled = 3;
	post_sync(m);
	expect_operation(m, IBV_WC_TM_SYNC, 0);
	send_eager(7);
	expect_match(m, 2);
}

TEST(additions_and_deletions_report_the_count_too)
{
	set_up();
	send_eager(7);
	expect_unexpected(m, SPARE);
	post_tag(m, 1, 7, EXACT);
	expect_operation(m, IBV_WC_TM_ADD, IBV_WC_TM_SYNC_REQ);
	m->handled = 1;

	uint32_t handle = add_tag(m, 2, 7, EXACT);

	send_eager(7);
	expect_match(m, 1);
	send_eager(8);
	expect_unexpected(m, SPARE + 1);
	m->handled = 2;
	post_deletion(m, handle);
	expect_operation(m, IBV_WC_TM_DEL, 0);
}

TEST(the_count_is_ignored_without_its_flag)
{
	set_up();
	send_eager(7);
	expect_unexpected(m, SPARE);
	m->handled = 1;

	struct ibv_ops_wr wr = make_addition(m, NULL, 1, 7, EXACT);

	wr.flags = IBV_OPS_SIGNALED;
	assert_int_equal(try_operation(m, &wr), 0);
	expect_operation(m, IBV_WC_TM_ADD, IBV_WC_TM_SYNC_REQ);
}

static void send_with_nowhere_to_go(uint64_t tag)
{
	struct ibv_tmh header = tag_header(IBV_TMH_EAGER, tag);

	m = make_matcher(4, 4);
	sender = partner_of(m->endpoint);
	memcpy(sender->buffer, &header, HEADER);
	post_op(sender, IBV_WR_SEND, HEADER);
	expect_no_completion(sender->send_cq);
}

TEST(a_message_that_waits_for_a_receive_counts_once)
{
	send_with_nowhere_to_go(7);
	post_slot(m->endpoint, SPARE);
	expect_send(sender, IBV_WC_SUCCESS);
	expect_unexpected(m, SPARE);
	m->handled = 1;
	post_sync(m);
	expect_operation(m, IBV_WC_TM_SYNC, 0);
}

TEST(a_message_that_waits_takes_a_tag_added_later)
{
	send_with_nowhere_to_go(7);
	add_tag(m, 1, 7, EXACT);
	expect_send(sender, IBV_WC_SUCCESS);
	expect_match(m, 1);
}

static int try_another_tag(void)
{
	struct ibv_ops_wr wr = make_addition(m, NULL, 9, 9, EXACT);
	int error = try_operation(m, &wr);

	if (!error)
		expect_operation(m, IBV_WC_TM_ADD, 0);
	return error;
}

TEST(a_tag_holds_its_place_until_deleted_or_polled)
{
	set_up_with(3, 16);
	add_tag(m, 1, 1, EXACT);
	add_tag(m, 2, 2, EXACT);

	uint32_t handle = add_tag(m, 3, 3, EXACT);

	assert_int_equal(try_another_tag(), ENOMEM);
	post_deletion(m, handle);
	expect_operation(m, IBV_WC_TM_DEL, 0);
	assert_int_equal(try_another_tag(), 0);
	send_eager(1);
	assert_int_equal(try_another_tag(), ENOMEM);
	expect_match(m, 1);
	assert_int_equal(try_another_tag(), 0);
	assert_int_equal(try_another_tag(), ENOMEM);
}

TEST(an_operation_holds_its_place_until_a_completion_is_polled)
{
	set_up_with(16, 3);
	for (int turn = 0; turn < 3; turn++) {
		struct ibv_ops_wr quiet = make_operation(m, IBV_WR_TAG_SYNC);

		quiet.flags = IBV_OPS_TM_SYNC;
		assert_int_equal(try_operation(m, &quiet), 0);
		assert_int_equal(try_operation(m, &quiet), 0);
		expect_no_completion(ibv_cq_ex_to_cq(m->cq));
		post_sync(m);
		assert_int_equal(try_operation(m, &quiet), ENOMEM);
		assert_int_equal(try_another_tag(), ENOMEM);
		expect_operation(m, IBV_WC_TM_SYNC, 0);
	}
	send_eager(9);
	expect_unexpected(m, SPARE);
}

TEST(a_list_of_operations_stops_at_the_first_that_fails)
{
	struct ibv_ops_wr list[4], *bad = NULL;

	set_up_with(2, 16);
	for (size_t i = 0; i < COUNT_OF(list); i++) {
		list[i] = make_addition(m, NULL, i, 7, EXACT);
		list[i].wr_id = i;
		list[i].next = i + 1 < COUNT_OF(list) ? &list[i + 1] : NULL;
	}
	assert_int_equal(ibv_post_srq_ops(m->srq, list, &bad), ENOMEM);
	assert_ptr_equal(bad, &list[2]);
	assert_int_not_equal(list[0].tm.handle, list[1].tm.handle);
	expect_tm(m, IBV_WC_TM_ADD, 0, 0);
	expect_tm(m, IBV_WC_TM_ADD, 1, 0);
	expect_no_completion(ibv_cq_ex_to_cq(m->cq));
}
