/* Rendezvous on a tag-matching SRQ: the device reads the data, then sends FIN. */
#include "extended/tags.h"
#include "verbs/memory_kinds.h"

enum {
	TAG = 7,
	SPARE = 200,
	/* Slots of the sender. */
	FIN_SLOT = 1,
	DATA_SLOT = 2,
	LARGE = 5 * PAGE + 3,
};

static void offer_data(struct endpoint *sender, uint32_t length, uint32_t rkey)
{
	fill_pattern(slot_of(sender, DATA_SLOT), length, 1);
	send_rendezvous(sender, TAG, slot_of(sender, DATA_SLOT), length, rkey);
}

static void expect_fin(struct endpoint *sender)
{
	struct ibv_wc wc = expect_receive(sender, IBV_WC_SUCCESS);
	struct ibv_tmh fin = tag_header(IBV_TMH_FIN, TAG);

	assert_int_equal(wc.opcode, IBV_WC_RECV);
	assert_true(wc.byte_len >= sizeof(fin));
	assert_memory_equal(slot_of(sender, FIN_SLOT), &fin, sizeof(fin));
}

static void expect_match_then_data(struct matcher *m, size_t slot, uint32_t length)
{
	struct completion match = expect_tm(m, IBV_WC_TM_RECV, slot, IBV_WC_TM_MATCH);
	struct completion data = expect_tm(m, IBV_WC_TM_RECV, slot, IBV_WC_TM_DATA_VALID);

	assert_int_equal(match.tm.tag, TAG);
	assert_int_equal(match.tm.priv, APP_CONTEXT);
	assert_int_equal(data.tm.tag, 0);
	assert_int_equal(data.wc.byte_len, length);
	expect_pattern(slot_of(m->endpoint, slot), length, 1);
}

TEST(the_device_reads_the_data_and_sends_fin)
{
	static const uint32_t lengths[] = { SLOT, 1, 0, 77 };
	struct matcher *m = make_matcher(1, 1);
	struct endpoint *sender = partner_of(m->endpoint);

	for (size_t slot = 0; slot < 100; slot++) {
		uint32_t length = lengths[slot % COUNT_OF(lengths)];

		note_case("turn %zu", slot);
		add_tag(m, slot, TAG, EXACT);
		post_slot(sender, FIN_SLOT);
		offer_data(sender, length, sender->mr->rkey);
		/* The receiver's program makes no call until the sender has its answer. */
		expect_fin(sender);
		expect_match_then_data(m, slot, length);
		expect_filled(slot_of(m->endpoint, slot) + length, SLOT - length, 0);
	}
	expect_no_completion(m->endpoint->send_cq);
	expect_no_completion(m->endpoint->recv_cq);
}

TEST(many_rendezvous_may_wait_to_send_fin)
{
	enum {
		COUNT = 40
	};
	struct matcher *m = make_matcher(COUNT, COUNT);
	struct endpoint *sender = ENDPOINT(.depth = COUNT);
	struct rendezvous headers;
	unsigned seen[COUNT] = { 0 };

	connect_pair(sender, m->endpoint);
	for (size_t slot = 0; slot < COUNT; slot++)
		add_tag(m, slot, TAG, EXACT);
	offer_data(sender, SLOT, sender->mr->rkey);
	for (size_t i = 1; i < COUNT; i++)
		post_op(sender, IBV_WR_SEND, sizeof(headers));
	expect_no_completion(sender->recv_cq);
	for (size_t i = 0; i < COUNT; i++) {
		post_slot(sender, FIN_SLOT);
		expect_fin(sender);
	}
	for (int i = 0; i < 2 * COUNT; i++) {
		struct ibv_wc wc = next_tm(m).wc;

		REQUIRE(wc.status == IBV_WC_SUCCESS && wc.wr_id < COUNT);
		assert_int_equal(wc.wc_flags,
				 seen[wc.wr_id] ? IBV_WC_TM_DATA_VALID : IBV_WC_TM_MATCH);
		seen[wc.wr_id] |= wc.wc_flags;
	}
	for (size_t slot = 0; slot < COUNT; slot++) {
		assert_int_equal(seen[slot], MATCHED);
		expect_pattern(slot_of(m->endpoint, slot), SLOT, 1);
	}
}

TEST(the_tag_holds_its_place_until_the_data_is_polled)
{
	struct matcher *m = make_matcher(1, 4);
	struct endpoint *sender = partner_of(m->endpoint);
	struct ibv_ops_wr wr = make_addition(m, NULL, 2, TAG, EXACT);

	add_tag(m, 1, TAG, EXACT);
	post_slot(sender, FIN_SLOT);
	offer_data(sender, SLOT, sender->mr->rkey);
	expect_tm(m, IBV_WC_TM_RECV, 1, IBV_WC_TM_MATCH);
	assert_int_equal(try_operation(m, &wr), ENOMEM);
	expect_tm(m, IBV_WC_TM_RECV, 1, IBV_WC_TM_DATA_VALID);
	assert_int_equal(try_operation(m, &wr), 0);
}

TEST(too_much_data_leaves_the_rest_to_the_program)
{
	struct matcher *m = make_matcher(1, 4);
	struct endpoint *sender = partner_of(m->endpoint);

	add_tag(m, 1, TAG, EXACT);
	post_slot(sender, FIN_SLOT);
	offer_data(sender, SLOT + 1, sender->mr->rkey);

	struct ibv_wc wc = next_tm(m).wc;

	assert_int_equal(wc.status, IBV_WC_TM_RNDV_INCOMPLETE);
	assert_int_equal(wc.wr_id, 1);
	assert_memory_equal(slot_of(m->endpoint, 1), sender->buffer, sizeof(struct rendezvous));
	expect_no_completion(sender->recv_cq);
	expect_no_completion(ibv_cq_ex_to_cq(m->cq));

	add_tag(m, 2, TAG, EXACT);
	offer_data(sender, SLOT, sender->mr->rkey);
	expect_match_then_data(m, 2, SLOT);
	expect_fin(sender);
}

TEST(an_unexpected_rendezvous_arrives_whole_and_counts)
{
	struct matcher *m = make_matcher(4, 4);
	struct endpoint *sender = partner_of(m->endpoint);

	post_slot(m->endpoint, SPARE);
	post_slot(sender, FIN_SLOT);
	offer_data(sender, SLOT, sender->mr->rkey);
	assert_int_equal(expect_unexpected(m, SPARE).wc.byte_len, sizeof(struct rendezvous));
	assert_memory_equal(slot_of(m->endpoint, SPARE), sender->buffer, sizeof(struct rendezvous));
	expect_no_completion(sender->recv_cq);
	post_sync(m);
	expect_operation(m, IBV_WC_TM_SYNC, IBV_WC_TM_SYNC_REQ);
}

TEST(a_fin_neither_matches_nor_counts)
{
	struct matcher *m = make_matcher(4, 4);
	struct endpoint *sender = partner_of(m->endpoint);

	add_tag(m, 1, TAG, EXACT);
	post_slot(m->endpoint, SPARE);
	send_tagged(sender, IBV_TMH_FIN, TAG, 0, 0);

	struct ibv_wc wc = next_tm(m).wc;

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.wr_id, SPARE);
	post_sync(m);
	expect_operation(m, IBV_WC_TM_SYNC, 0);
}

TEST(unreadable_data_ends_in_an_error_and_no_fin)
{
	struct matcher *m = make_matcher(4, 4);
	struct endpoint *sender = partner_of(m->endpoint);
	struct rendezvous headers = { .tmh = tag_header(IBV_TMH_RNDV, TAG), .rvh.len = htonl(8) };

	headers.rvh.rkey = htonl(~sender->mr->rkey);
	memcpy(sender->buffer, &headers, sizeof(headers));
	add_tag(m, 1, TAG, EXACT);
	post_slot(sender, FIN_SLOT);
	post_op(sender, IBV_WR_SEND, sizeof(headers));
	expect_tm(m, IBV_WC_TM_RECV, 1, IBV_WC_TM_MATCH);

	struct ibv_wc wc = next_tm(m).wc;

	assert_int_not_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.wr_id, 1);
	expect_receive(sender, IBV_WC_WR_FLUSH_ERR);
}

static void offer_large(struct peer *parent, const void *argument)
{
	const struct memory_kind *kind = argument;
	struct endpoint *sender = ENDPOINT();
	struct ibv_mr *data =
		make_mr(sender->pd, kind->allocate(LARGE), LARGE, IBV_ACCESS_REMOTE_READ);

	fill_pattern(data->addr, LARGE, 1);
	connect_peer(sender, parent);
	post_receive_into(sender, buffer_sge(sender, PAGE, SLOT));
	send_rendezvous(sender, TAG, data->addr, LARGE, data->rkey);
	expect_receive(sender, IBV_WC_SUCCESS);
	assert_int_equal(sender->buffer[PAGE], IBV_TMH_FIN);
	memset(data->addr, 0, LARGE);
}

TEST_EACH(a_rendezvous_finishes_while_the_receiver_sleeps, memory_kinds)
{
	struct peer *sender = peer_start(offer_large, row);
	struct matcher *m = make_matcher(4, 4);
	struct ibv_sge sge = buffer_sge(m->endpoint, 0, LARGE);
	struct ibv_ops_wr wr = make_addition(m, &sge, 0, TAG, EXACT);

	assert_int_equal(try_operation(m, &wr), 0);
	expect_operation(m, IBV_WC_TM_ADD, 0);
	connect_peer(m->endpoint, sender);
	peer_join(sender);
	expect_match_then_data(m, 0, LARGE);
}
