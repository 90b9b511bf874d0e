/* ibv_rereg_mr(). */
#include "extended/importing.h"
#include "verbs/memory_kinds.h"

enum {
	LENGTH = 2 * PAGE,
	EVERYTHING = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD |
		     IBV_REREG_MR_CHANGE_ACCESS,
};

static struct ibv_mr *make_region(void *memory)
{
	return make_mr(make_pd(open_device(0)), memory, LENGTH, FULL_ACCESS);
}

/* Through a new connection, because a refusal ends one. */
static enum ibv_wc_status reach(struct ibv_pd *pd, enum ibv_wr_opcode opcode, struct offer offer)
{
	struct endpoint *client = client_of(pd);

	fill_pattern(client->buffer, offer.length, 1);
	return access_offer(client, opcode, offer);
}

TEST_EACH(the_translation_moves, memory_kinds)
{
	void *old = row->allocate(LENGTH), *new = row->allocate(LENGTH);
	struct ibv_mr *mr = make_region(old);
	struct offer before = offer_of(mr);

	fill_pattern(old, LENGTH, 2);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, new, PAGE, 0), 0);
	assert_ptr_equal(mr->addr, new);
	assert_int_equal(mr->length, PAGE);
	assert_int_equal(reach(mr->pd, IBV_WR_RDMA_WRITE, offer_of(mr)), IBV_WC_SUCCESS);
	expect_pattern(new, PAGE, 1);
	assert_int_equal(reach(mr->pd, IBV_WR_RDMA_WRITE, before), IBV_WC_REM_ACCESS_ERR);
	before.rkey = mr->rkey;
	assert_int_equal(reach(mr->pd, IBV_WR_RDMA_WRITE, before), IBV_WC_REM_ACCESS_ERR);
	expect_pattern(old, LENGTH, 2);
}

TEST(the_region_grows_in_place)
{
	void *memory = private_pages(LENGTH + PAGE);
	struct ibv_mr *mr = make_region(memory);
	struct endpoint *client = client_of(mr->pd);

	fill_pattern(memory, LENGTH + PAGE, 2);
	assert_int_equal(
		ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, LENGTH + PAGE, 0),
		0);
	assert_int_equal(access_offer(client, IBV_WR_RDMA_READ, offer_of(mr)), IBV_WC_SUCCESS);
	expect_pattern(client->buffer, LENGTH + PAGE, 2);
}

TEST(the_access_shrinks_and_grows)
{
	struct ibv_mr *mr = make_region(private_pages(LENGTH));

	assert_int_equal(
		ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ),
		0);
	assert_int_equal(mr->length, LENGTH);
	assert_int_equal(reach(mr->pd, IBV_WR_RDMA_READ, offer_of(mr)), IBV_WC_SUCCESS);
	assert_int_equal(reach(mr->pd, IBV_WR_RDMA_WRITE, offer_of(mr)), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
			 0);
	assert_int_equal(reach(mr->pd, IBV_WR_RDMA_WRITE, offer_of(mr)), IBV_WC_SUCCESS);
	expect_pattern(mr->addr, LENGTH, 1);
}

TEST(read_only_memory_cannot_become_writable)
{
	void *memory = private_pages(LENGTH);

	REQUIRE(mprotect(memory, LENGTH, PROT_READ) == 0);

	struct ibv_mr *mr = make_mr(make_pd(open_device(0)), memory, LENGTH, 0);

	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
			 IBV_REREG_MR_ERR_CMD);
}

TEST(the_pd_changes)
{
	struct ibv_context *context = open_device(0);
	struct ibv_pd *old = make_pd(context), *new = make_pd(context), *last = make_pd(context);
	struct ibv_mr *mr = make_mr(old, private_pages(LENGTH), LENGTH, FULL_ACCESS);

	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, new, NULL, 0, 0), 0);
	assert_ptr_equal(mr->pd, new);
	assert_int_equal(ibv_dealloc_pd(new), EBUSY);
	release(old);
	assert_int_equal(reach(new, IBV_WR_RDMA_WRITE, offer_of(mr)), IBV_WC_SUCCESS);
	assert_int_equal(ibv_rereg_mr(mr, EVERYTHING, last, mr->addr, 64, IBV_ACCESS_REMOTE_READ),
			 0);
	assert_int_equal(reach(new, IBV_WR_RDMA_READ, offer_of(mr)), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(reach(last, IBV_WR_RDMA_READ, offer_of(mr)), IBV_WC_SUCCESS);
}

TEST(bad_input_leaves_the_old_region)
{
	struct ibv_mr *mr = make_region(private_pages(LENGTH));

	assert_int_equal(ibv_rereg_mr(mr, 1 << 10, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, mr->addr, 0, 0),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, PAGE, 0),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, mr->pd, NULL, 0, FULL_ACCESS),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(reach(mr->pd, IBV_WR_RDMA_WRITE, offer_of(mr)), IBV_WC_SUCCESS);
}

TEST(a_refused_change_still_lets_the_region_be_deregistered)
{
	void *closed = private_pages(PAGE);
	struct ibv_mr *first = make_region(private_pages(LENGTH));
	struct ibv_mr *second = make_region(private_pages(LENGTH));

	REQUIRE(mprotect(closed, PAGE, PROT_NONE) == 0);
	assert_int_not_equal(ibv_rereg_mr(first, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
					  IBV_ACCESS_REMOTE_WRITE),
			     0);
	assert_int_equal(
		ibv_rereg_mr(second, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, closed, PAGE, 0),
		IBV_REREG_MR_ERR_CMD);
	release(first);
	release(second);
}

static void write_where_told(struct peer *parent, const void *argument)
{
	struct endpoint *client = ENDPOINT();
	struct offer offer;

	(void)argument;
	connect_peer(client, parent);
	for (uint64_t turn = 0; turn < 4; turn++) {
		peer_receive(parent, &offer, sizeof(offer));
		fill_pattern(client->buffer, LENGTH, turn);
		assert_int_equal(access_offer(client, IBV_WR_RDMA_WRITE, offer), IBV_WC_SUCCESS);
		peer_sync(parent);
	}
}

TEST_EACH(another_process_follows_the_change, memory_kinds)
{
	struct peer *client = peer_start(write_where_told, NULL);
	void *places[] = { row->allocate(LENGTH), row->allocate(LENGTH) };
	struct ibv_mr *mr = make_region(places[1]);

	connect_peer(ENDPOINT(.pd = mr->pd), client);
	for (uint64_t turn = 0; turn < 4; turn++) {
		assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
					      places[turn % 2], LENGTH, 0),
				 0);

		struct offer offer = offer_of(mr);

		peer_send(client, &offer, sizeof(offer));
		peer_sync(client);
		expect_pattern(mr->addr, LENGTH, turn);
	}
}
