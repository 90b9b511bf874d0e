/* Protection domains and memory regions. */
#include "verbs/pair.h"

#include <sys/mman.h>
#include <unistd.h>

TEST(a_region_describes_itself)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	char *memory = heap_memory(100);
	struct ibv_mr *mr = make_mr(pd, memory + 3, 50, FULL_ACCESS);
	struct ibv_mr *twin = make_mr(pd, memory + 3, 50, FULL_ACCESS);

	assert_ptr_equal(mr->context, pd->context);
	assert_ptr_equal(mr->pd, pd);
	assert_ptr_equal(mr->addr, memory + 3);
	assert_int_equal(mr->length, 50);
	assert_int_not_equal(mr->lkey, twin->lkey);
	assert_int_not_equal(mr->rkey, twin->rkey);
}

TEST(remote_changes_need_local_write_access)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	void *memory = heap_memory(64);

	for (unsigned access = 0; access <= FULL_ACCESS; access++) {
		note_case("access %#x", access);
		if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
		    !(access & IBV_ACCESS_LOCAL_WRITE))
			expect_refusal(ibv_reg_mr(pd, memory, 64, access), EINVAL);
		else
			make_mr(pd, memory, 64, access);
	}
}

TEST(unknown_access_bits_are_refused_unless_optional)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	void *memory = heap_memory(64);

	expect_refusal(ibv_reg_mr(pd, memory, 64, IBV_ACCESS_OPTIONAL_FIRST >> 1), EINVAL);
	make_mr(pd, memory, 64, FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
	make_mr(pd, memory, 64, IBV_ACCESS_OPTIONAL_FIRST << 5);
}

TEST(memory_must_allow_the_access_asked_for)
{
	size_t page = (size_t)getpagesize();
	struct ibv_pd *pd = make_pd(open_device(0));
	char *memory = map_memory(3 * page, MAP_PRIVATE);

	REQUIRE(mprotect(memory + page, page, PROT_READ) == 0);
	expect_refusal(ibv_reg_mr(pd, memory, 3 * page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	release(make_mr(pd, memory, 3 * page, IBV_ACCESS_REMOTE_READ));
	REQUIRE(mprotect(memory + page, page, PROT_NONE) == 0);
	expect_refusal(ibv_reg_mr(pd, memory, page + 1, 0), EFAULT);
	REQUIRE(munmap(memory + page, page) == 0);
	expect_refusal(ibv_reg_mr(pd, memory, 3 * page, 0), EFAULT);
	expect_refusal(ibv_reg_mr(pd, NULL, page, 0), EFAULT);
}

TEST(a_region_may_not_wrap_around_the_address_space)
{
	struct ibv_pd *pd = make_pd(open_device(0));

	expect_refusal(ibv_reg_mr(pd, heap_memory(8), SIZE_MAX - 8, 0), EINVAL);
}

TEST_EACH(a_source_needs_no_access_flags, pushes)
{
	static const char text[] = "read-only memory";
	struct pair pair = PAIR(.type = row->type);
	struct ibv_mr *mr = make_mr(pair.a->pd, (void *)text, sizeof(text), 0);
	struct request request = prepare(pair, row->opcode, sizeof(text));

	request.sge = (struct ibv_sge){ (uintptr_t)text, sizeof(text), mr->lkey };
	post(pair.a, request);
	finish(pair, row->opcode);
	assert_memory_equal(pair.b->buffer + payload_offset(pair.b), text, sizeof(text));
}

/* An iova has to lie as far into its page as the memory does. */
static const struct {
	const char *name;
	uint64_t iova;
} iovas[] = { { "zero", 0 }, { "high", UINT64_C(0xabcd00000000) } };

static struct ibv_mr *register_at(const struct endpoint *endpoint, uint64_t iova)
{
	return own_mr(
		ibv_reg_mr_iova(endpoint->pd, endpoint->buffer, endpoint->size, iova, FULL_ACCESS));
}

TEST_EACH(both_keys_address_a_region_by_its_iova, iovas)
{
	struct pair pair = PAIR();
	struct request request = make_request(pair.a, IBV_WR_RDMA_WRITE, 5000);

	fill_pattern(pair.a->buffer + 10, 5000, 1);
	request.sge.addr = row->iova + 10;
	request.sge.lkey = register_at(pair.a, row->iova)->lkey;
	set_target(&request, row->iova + 300, register_at(pair.b, row->iova)->rkey);
	post(pair.a, request);
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_pattern(pair.b->buffer + 300, 5000, 1);
}

TEST_EACH(a_receive_addresses_a_region_by_its_iova, iovas)
{
	struct pair pair = PAIR();
	uint32_t lkey = register_at(pair.b, row->iova)->lkey;

	for (uint32_t length = 8; length <= 8000; length *= 10) {
		fill_pattern(pair.a->buffer, length, length);
		post_receive_into(pair.b, (struct ibv_sge){ row->iova + 7, length, lkey });
		post_op(pair.a, IBV_WR_SEND, length);
		finish(pair, IBV_WR_SEND);
		expect_pattern(pair.b->buffer + 7, length, length);
	}
}

TEST_EACH(a_region_with_an_iova_does_not_answer_to_its_virtual_address, iovas)
{
	struct pair pair = PAIR();

	pair.a->remote.rkey = register_at(pair.b, row->iova)->rkey;
	post_op(pair.a, IBV_WR_RDMA_WRITE, 8);
	expect_send(pair.a, IBV_WC_REM_ACCESS_ERR);
}

TEST(a_region_survives_the_deregistration_of_an_overlapping_one)
{
	struct pair pair = PAIR();

	pair.a->remote.rkey = make_mr(pair.b->pd, pair.b->buffer, 9000, FULL_ACCESS)->rkey;
	release(pair.b->mr);
	fill_pattern(pair.a->buffer, 9000, 1);
	post_op(pair.a, IBV_WR_RDMA_WRITE, 9000);
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_pattern(pair.b->buffer, 9000, 1);
}

TEST(a_key_is_not_reused_at_once)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	void *memory = heap_memory(8);
	uint32_t keys[100];

	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		struct ibv_mr *mr = make_mr(pd, memory, 8, FULL_ACCESS);

		keys[i] = mr->rkey;
		release(mr);
		for (size_t earlier = 0; earlier < i; earlier++)
			assert_int_not_equal(keys[earlier], keys[i]);
	}
}
