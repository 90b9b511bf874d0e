/* Memory that is not the program's: device memory and the null MR. */
#include "extended/extended.h"

enum {
	LENGTH = 1024,
	OFFSET = 256,
	PART = 512,
};

static void expect_dm_pattern(struct ibv_dm *dm, uint64_t offset, size_t length, uint64_t seed)
{
	uint8_t bytes[LENGTH];

	assert_int_equal(ibv_memcpy_from_dm(bytes, dm, offset, length), 0);
	expect_pattern(bytes, length, seed);
}

static void fill_dm(struct ibv_dm *dm, uint64_t offset, size_t length, uint64_t seed)
{
	uint8_t bytes[LENGTH];

	fill_pattern(bytes, length, seed);
	assert_int_equal(ibv_memcpy_to_dm(dm, offset, bytes, length), 0);
}

TEST(copies_stay_within_their_allocation)
{
	struct ibv_context *context = open_device(0);
	struct ibv_dm *first = make_dm(context, LENGTH), *second = make_dm(context, LENGTH);
	const uint64_t bad_offsets[] = { LENGTH - 4, LENGTH, UINT64_MAX - 3 };
	uint8_t bytes[8] = { 0 };

	assert_ptr_equal(first->context, context);
	fill_dm(first, 0, LENGTH, 1);
	fill_dm(second, 0, OFFSET, 2);
	fill_dm(second, OFFSET, LENGTH - OFFSET, 3);
	for (size_t i = 0; i < COUNT_OF(bad_offsets); i++) {
		assert_int_not_equal(ibv_memcpy_to_dm(first, bad_offsets[i], bytes, 8), 0);
		assert_int_not_equal(ibv_memcpy_from_dm(bytes, first, bad_offsets[i], 8), 0);
	}
	expect_dm_pattern(first, 0, LENGTH, 1);
	expect_dm_pattern(second, 0, OFFSET, 2);
	expect_dm_pattern(second, OFFSET, LENGTH - OFFSET, 3);
}

TEST(the_advertised_size_is_the_limit)
{
	struct ibv_context *context = open_device(0);
	size_t limit = extended_limits(context).max_dm_size;
	struct ibv_alloc_dm_attr bad[] = { { .length = 0 },
					   { .length = limit + 1 },
					   { .length = 64, .comp_mask = 1 },
					   { .length = 64, .log_align_req = 64 } };
	struct ibv_alloc_dm_attr more = { .length = 64 };

	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		note_case("mistake %zu", i);
		expect_failure(ibv_alloc_dm(context, &bad[i]));
	}
	for (int turn = 0; turn < 2; turn++) {
		struct ibv_dm *all = make_dm(context, limit);

		fill_dm(all, limit - LENGTH, LENGTH, 1);
		expect_dm_pattern(all, limit - LENGTH, LENGTH, 1);
		expect_refusal(ibv_alloc_dm(context, &more), ENOMEM);
		release(all);
	}
}

TEST(a_region_is_zero_based_and_within_the_allocation)
{
	const unsigned access = FULL_ACCESS | IBV_ACCESS_ZERO_BASED;
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_dm *dm = make_dm(pd->context, LENGTH);

	expect_refusal(ibv_reg_dm_mr(pd, dm, 0, LENGTH, FULL_ACCESS), EINVAL);
	expect_refusal(ibv_reg_dm_mr(pd, dm, 8, LENGTH, access), EINVAL);
	expect_refusal(ibv_reg_dm_mr(pd, dm, UINT64_MAX - 7, 16, access), EINVAL);

	struct ibv_mr *mr = make_dm_mr(pd, dm, OFFSET, PART);

	assert_int_equal(mr->length, PART);
	assert_ptr_equal(mr->pd, pd);
	assert_int_equal(ibv_free_dm(dm), EBUSY);
}

TEST(device_memory_is_a_local_buffer)
{
	struct endpoint *a = ENDPOINT(), *b = partner_of(a);
	struct ibv_dm *dm = make_dm(a->context, LENGTH);
	struct ibv_sge sge = { 8, PART - 8, make_dm_mr(a->pd, dm, OFFSET, PART)->lkey };

	fill_dm(dm, OFFSET + 8, sge.length, 1);
	assert_int_equal(access_local(a, IBV_WR_RDMA_WRITE, sge), IBV_WC_SUCCESS);
	expect_pattern(b->buffer, sge.length, 1);
	for (uint32_t length = 4; length < PART; length *= 8) {
		fill_pattern(b->buffer, length, length);
		post_receive_into(a, sge);
		post_op(b, IBV_WR_SEND, length);
		expect_receive(a, IBV_WC_SUCCESS);
		expect_dm_pattern(dm, OFFSET + 8, length, length);
	}
	sge.length++;
	assert_int_equal(access_local(a, IBV_WR_RDMA_WRITE, sge), IBV_WC_LOC_PROT_ERR);
}

static void use_device_memory(struct peer *parent, const void *argument)
{
	struct endpoint *client = ENDPOINT();
	const uint64_t one = 1;

	(void)argument;
	connect_peer(client, parent);

	uint32_t rkey = (uint32_t)peer_hear(parent);

	assert_int_equal(access_remote(client, IBV_WR_RDMA_READ, 0, rkey, PART), IBV_WC_SUCCESS);
	expect_pattern(client->buffer, PART, 1);
	memset(client->buffer, 0, 8);
	assert_int_equal(access_remote(client, IBV_WR_RDMA_WRITE, 0, rkey, 8), IBV_WC_SUCCESS);
	for (int i = 0; i < 2; i++)
		assert_int_equal(access_remote(client, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, rkey, 8),
				 IBV_WC_SUCCESS);
	assert_memory_equal(client->buffer, &one, 8);
	fill_pattern(client->buffer, PART, 2);
	assert_int_equal(access_remote(client, IBV_WR_RDMA_WRITE, 0, rkey, PART), IBV_WC_SUCCESS);
	assert_int_equal(access_remote(client, IBV_WR_RDMA_WRITE, 1, rkey, PART),
			 IBV_WC_REM_ACCESS_ERR);
}

TEST(another_process_reaches_device_memory)
{
	struct peer *client = peer_start(use_device_memory, NULL);
	struct endpoint *server = ENDPOINT();
	struct ibv_dm *dm = make_dm(server->context, LENGTH);

	fill_dm(dm, OFFSET, PART, 1);
	connect_peer(server, client);
	peer_tell(client, make_dm_mr(server->pd, dm, OFFSET, PART)->rkey);
	peer_join(client);
	expect_dm_pattern(dm, OFFSET, PART, 2);
}

TEST(the_null_mr_reads_as_zeros)
{
	struct endpoint *a = ENDPOINT(), *b = partner_of(a);
	struct ibv_mr *null = own_mr(ibv_alloc_null_mr(a->pd));

	assert_int_equal(null->length, SIZE_MAX);
	assert_ptr_equal(null->pd, a->pd);
	memset(a->buffer, 0xaa, a->size);
	for (uint32_t length = 3; length <= b->size; length *= 8) {
		memset(b->buffer, 0xff, b->size);
		post_receive(b, length);
		assert_int_equal(
			access_local(a, IBV_WR_SEND, sge_at(a->buffer, length, null->lkey)),
			IBV_WC_SUCCESS);
		assert_int_equal(expect_receive(b, IBV_WC_SUCCESS).byte_len, length);
		expect_filled(b->buffer, length, 0);
		assert_int_equal(b->buffer[length], 0xff);
	}
}

TEST(the_null_mr_discards)
{
	struct endpoint *a = ENDPOINT(), *b = partner_of(a);
	struct ibv_mr *null = own_mr(ibv_alloc_null_mr(a->pd));

	for (uint32_t skipped = 3; skipped < b->size; skipped *= 8) {
		struct ibv_sge sges[] = { sge_at(NULL, skipped, null->lkey), buffer_sge(a, 0, 8) };

		fill_pattern(b->buffer + skipped, 8, skipped);
		assert_int_equal(try_post_receive(a, 1, sges, 2), 0);
		post_op(b, IBV_WR_SEND, skipped + 8);
		assert_int_equal(expect_receive(a, IBV_WC_SUCCESS).byte_len, skipped + 8);
		expect_pattern(a->buffer, 8, skipped);
	}
	memset(a->buffer, 0, PAGE);
	assert_int_equal(access_local(a, IBV_WR_RDMA_READ, sge_at(a->buffer, PAGE, null->lkey)),
			 IBV_WC_SUCCESS);
	assert_int_equal(
		access_local(a, IBV_WR_ATOMIC_FETCH_AND_ADD, sge_at(a->buffer, 8, null->lkey)),
		IBV_WC_SUCCESS);
	expect_filled(a->buffer, PAGE, 0);
}

TEST(the_null_mr_is_only_a_local_key)
{
	struct endpoint *a = ENDPOINT(), *b = partner_of(a);
	struct ibv_mr *null = own_mr(ibv_alloc_null_mr(b->pd));
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { null, 0, 8, IBV_ACCESS_REMOTE_READ } };

	assert_int_equal(ibv_rereg_mr(null, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(access_remote(a, IBV_WR_RDMA_READ, 0, null->lkey, 8),
			 IBV_WC_REM_ACCESS_ERR);
	connect_again(a, b);
	if (ibv_bind_mw(b->qp, make_window(b->pd, IBV_MW_TYPE_1), &bind) == 0)
		expect_send(b, IBV_WC_MW_BIND_ERR);
}
