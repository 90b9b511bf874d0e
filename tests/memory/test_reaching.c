/* Requests on memory that is bad, has changed, or is reached in several ways at once. */
#include "memory/owner.h"

static void expect_unpinnable(void *start, size_t length, int access)
{
	expect_refusal((ibv_reg_mr)(owner->pd, start, length, access), EFAULT);
}

static void refuse_bad_memory(const void *unused)
{
	uint8_t *pages = fresh_pages(4);
	int fd = memfd_create("short", 0);

	(void)unused;
	expect_unpinnable(pages - 8, 64, 0);
	expect_unpinnable(pages, 4 * PAGE + 1, 0);
	REQUIRE(munmap(pages + PAGE, PAGE) == 0);
	expect_unpinnable(pages, 3 * PAGE, 0);
	REQUIRE(mprotect(pages, PAGE, PROT_READ) == 0);
	expect_unpinnable(pages, 64, IBV_ACCESS_LOCAL_WRITE);
	expect_unpinnable(pages, PAGE, IBV_ACCESS_LOCAL_WRITE);
	REQUIRE(ftruncate(fd, (off_t)PAGE) == 0);
	expect_unpinnable(mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, fd, 0), 2 * PAGE, 0);
	close(fd);
	assert_int_equal(shared_mappings(), 0);
}

TEST(memory_that_cannot_be_pinned_is_refused)
{
	run_owner_as(PLAIN_OWNER, refuse_bad_memory, NULL);
	run_owner_as(OWNER_ON_OLD_KERNEL, refuse_bad_memory, NULL);
}

/* The shared pages stay, as pinned ones would. The others cannot, so that is an error. */
OWNER_TEST(a_write_never_lands_in_a_mapping_that_replaced_the_region)
{
	uint8_t *pages = fresh_pages(4);
	struct ibv_mr *mr = enrol(pages, 4 * PAGE);

	REQUIRE(mmap(pages + PAGE, PAGE, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages + PAGE);
	expect_reachable(mr, pages + 2 * PAGE, 2 * PAGE);
	assert_int_equal(remote_write(mr, pages + PAGE, PAGE, 1) == IBV_WC_SUCCESS, shares(false));
	expect_filled(pages + PAGE, PAGE, 0);
}

/* Posts a request from `bytes` to the buffer of a second QP in this process. */
static enum ibv_wc_status post_locally(enum ibv_wr_opcode opcode, const struct ibv_mr *mr,
				       void *bytes, uint32_t length)
{
	struct endpoint *a = ENDPOINT(.context = owner->context, .pd = owner->pd), *b = ENDPOINT();

	connect_pair(a, b);
	fill_pattern(b->buffer, length, 9);

	struct request request = make_request(a, opcode, length);

	request.sge = (struct ibv_sge){ (uintptr_t)bytes, length, mr->lkey };
	post(a, request);
	return next_completion(a->send_cq).status;
}

OWNER_TEST(posting_on_unmapped_memory_does_not_crash)
{
	uint8_t *pages = fresh_pages(1024);
	struct ibv_mr *mr = enrol(pages + 8, 1024 * PAGE - 8);

	REQUIRE(munmap(pages, 2 * PAGE) == 0);
	assert_int_equal(post_locally(IBV_WR_RDMA_WRITE, mr, pages + 8, 64), IBV_WC_LOC_PROT_ERR);
	assert_int_equal(post_locally(IBV_WR_RDMA_READ, mr, pages + PAGE, 64),
			 shares(false) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
	assert_int_equal(post_locally(IBV_WR_RDMA_READ, mr, pages + 2 * PAGE, 64), IBV_WC_SUCCESS);
	expect_pattern(pages + 2 * PAGE, 64, 9);
}

OWNER_TEST(protection_does_not_stop_the_device)
{
	uint8_t *pages = fresh_pages(4), *start = pages + PAGE - 32;
	struct ibv_mr *mr = enrol(start, 2 * PAGE);

	REQUIRE(mprotect(pages, 4 * PAGE, PROT_READ) == 0);
	assert_int_equal(remote_write(mr, start, 2 * PAGE, 2), IBV_WC_SUCCESS);
	expect_pattern(start, 2 * PAGE, 2);
	REQUIRE(mprotect(pages, 4 * PAGE, PROT_NONE) == 0);
	assert_int_equal(post_locally(IBV_WR_RDMA_READ, mr, start, 64), IBV_WC_SUCCESS);
	release(mr);
	assert_int_equal(madvise(pages + PAGE, PAGE, MADV_POPULATE_READ), -1);
	REQUIRE(mprotect(pages, 4 * PAGE, PROT_READ) == 0);
	expect_pattern(start, 64, 9);
}

OWNER_TEST(on_demand_memory_is_whatever_is_mapped_now)
{
	uint8_t *pages = fresh_pages(4);
	struct ibv_mr *mr =
		make_mr(owner->pd, pages - PAGE, 6 * PAGE, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);

	assert_int_equal(shared_mappings(), 0);
	REQUIRE(mmap(pages, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		     -1, 0) == pages);
	expect_reachable(mr, pages, 4 * PAGE);
	assert_int_equal(post_locally(IBV_WR_RDMA_WRITE, mr, pages - 8, 64), IBV_WC_LOC_PROT_ERR);
	memset(pages, 3, PAGE);
	REQUIRE(mprotect(pages, PAGE, PROT_READ) == 0);
	assert_int_not_equal(remote_write(mr, pages, 64, 1), IBV_WC_SUCCESS);
	expect_filled(pages, PAGE, 3);
}

enum {
	ADDS = 5000
};

/* The other process adds through one region while this one adds through the other. */
static void race_adds(const struct ibv_mr *theirs, void *their_word, const struct ibv_mr *ours,
		      uint64_t *word)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT(.context = owner->context, .pd = owner->pd);

	connect_pair(a, b);

	struct request request = make_request(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	uint64_t own_adds = 0;

	set_target(&request, (uintptr_t)word, ours->rkey);
	*word = 0;
	start_remote_adds(theirs, their_word, ADDS);
	for (; own_adds < 10 * (uint64_t)ADDS; own_adds++) {
		post(a, request);
		expect_send(a, IBV_WC_SUCCESS);
	}
	finish_remote_adds();
	assert_int_equal(*word, own_adds + ADDS);
}

OWNER_TEST(atomics_agree_on_shared_and_unshared_pages)
{
	uint8_t *pages = fresh_pages(2);
	struct ibv_mr *mr = enrol(pages + 8, 2 * PAGE - 8);

	race_adds(mr, pages + 8, mr, (void *)(pages + 8));
	race_adds(mr, pages + PAGE, mr, (void *)(pages + PAGE));
}

OWNER_TEST(atomics_agree_between_overlapping_regions)
{
	uint8_t *pages = fresh_pages(8);
	struct ibv_mr *small = enrol(pages, PAGE), *whole = enrol(pages, 8 * PAGE);

	race_adds(whole, pages, small, (void *)pages);
}

OWNER_TEST(atomics_agree_between_two_mappings_of_a_file)
{
	uint8_t *first = map_memory(PAGE, MAP_SHARED);
	uint8_t *second = mremap(first, 0, PAGE, MREMAP_MAYMOVE);

	REQUIRE(second != MAP_FAILED);
	race_adds(enrol(first, PAGE), first, enrol(second, PAGE), (void *)second);
}

static void register_after_connecting(struct peer *parent, const void *unused)
{
	struct endpoint *endpoint = ENDPOINT();
	uint8_t *start = fresh_pages(3) + 8;

	(void)unused;
	connect_peer(endpoint, parent);
	peer_tell(parent, make_mr(endpoint->pd, start, 2 * PAGE, FULL_ACCESS)->rkey);
	peer_tell(parent, (uintptr_t)start);
	peer_sync(parent);
	expect_pattern(start, 2 * PAGE, 5);
}

TEST(a_region_registered_after_connecting_is_reached_in_a_stopped_process)
{
	struct peer *peer = peer_start(register_after_connecting, NULL);
	struct endpoint *endpoint = ENDPOINT(.size = 2 * PAGE);

	connect_peer(endpoint, peer);
	endpoint->remote.rkey = (uint32_t)peer_hear(peer);
	endpoint->remote.buffer = peer_hear(peer);
	peer_stop(peer);
	fill_pattern(endpoint->buffer, 2 * PAGE, 5);
	post_op(endpoint, IBV_WR_RDMA_WRITE, (uint32_t)(2 * PAGE));
	expect_send(endpoint, IBV_WC_SUCCESS);
	peer_continue(peer);
	peer_sync(peer);
}
