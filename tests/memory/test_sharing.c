/* Which pages are shared, for how long, and what is left afterwards. */
#include "memory/kinds.h"
#include "memory/scribbler.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static const struct kind *kind;

static size_t if_sharing(size_t pages)
{
	return shares(false) ? pages * PAGE : 0;
}

static void check_inner_pages(uint8_t *pages)
{
	size_t size = KIND_PAGES * PAGE;

	fill_pattern(pages + 1, size - 2, 1);
	if (kind->read_only)
		REQUIRE(mprotect(pages, size, PROT_READ) == 0);

	struct ibv_mr *mr = make_mr(owner->pd, pages + 1, size - 2,
				    kind->read_only ? IBV_ACCESS_REMOTE_READ : FULL_ACCESS);

	assert_int_equal(shared_bytes(pages, size),
			 kind->shareable ? if_sharing(KIND_PAGES - 2) : 0);
	assert_int_equal(remote_read(mr, pages + 1, size - 2, 1), IBV_WC_SUCCESS);
	if (!kind->read_only)
		expect_reachable(mr, pages + 1, size - 2);
	release(mr);
	assert_int_equal(shared_mappings(), 0);
}

static void check_kind(const void *row)
{
	kind = row;
	kind->lend(check_inner_pages);
}

TEST_EACH(only_whole_private_anonymous_pages_are_shared, kinds)
{
	run_owner_as(PLAIN_OWNER, check_kind, row);
	run_owner_as(OWNER_ON_OLD_KERNEL, check_kind, row);
}

TEST_EACH(memory_is_reached_in_another_pid_namespace, kinds)
{
	run_owner_as(OWNER_IN_PID_NAMESPACE, check_kind, row);
}

OWNER_TEST(moving_loses_no_write_of_another_thread)
{
	const size_t count = 64;
	uint8_t *pages = fresh_pages(count);
	struct scribbler scribbler;

	scribbler_start(&scribbler, pages, count);
	for (int round = 0; round < 50; round++) {
		struct ibv_mr *mr = enrol(pages, count * PAGE);

		if (round == 0)
			assert_int_equal(shared_bytes(pages, count * PAGE),
					 shares(true) ? count * PAGE : 0);
		release(mr);
	}
	scribbler_stop(&scribbler);
}

OWNER_TEST(pages_stay_shared_until_their_last_region_goes)
{
	uint8_t *pages = fresh_pages(12);
	struct ibv_mr *whole = enrol(pages, 12 * PAGE);
	struct ibv_mr *inner = enrol(pages + 2 * PAGE + 8, 2 * PAGE);

	fill_pattern(pages + 6 * PAGE, 6 * PAGE, 3);
	release(whole);
	assert_int_equal(shared_bytes(pages, 12 * PAGE), if_sharing(3));
	expect_reachable(inner, inner->addr, inner->length);
	release(inner);
	assert_int_equal(shared_mappings(), 0);
	expect_pattern(pages + 6 * PAGE, 6 * PAGE, 3);
}

OWNER_TEST(pages_under_another_region_do_not_move)
{
	uint8_t *pages = fresh_pages(12);
	struct ibv_mr *small = enrol(pages + 3 * PAGE + 8, 64), *whole = enrol(pages, 12 * PAGE);

	assert_int_equal(shared_bytes(pages + 3 * PAGE, PAGE), 0);
	assert_int_equal(shared_bytes(pages + 4 * PAGE, 8 * PAGE), if_sharing(8));
	expect_reachable(small, small->addr, small->length);
	expect_reachable(whole, pages, 12 * PAGE);
}

OWNER_TEST(random_overlapping_regions_all_see_the_same_bytes)
{
	const size_t size = 64 * PAGE;
	uint8_t *pages = fresh_pages(64), *model = heap_memory(size);
	struct ibv_mr *mrs[6] = { 0 };

	for (uint64_t step = 0; step < 300; step++) {
		struct ibv_mr **mr = &mrs[random_below(COUNT_OF(mrs))];
		size_t start = random_below(size);
		size_t most = size - start < size / 4 ? size - start : size / 4;

		if (!*mr) {
			*mr = enrol(pages + start, 1 + random_below(most));
		} else if (random_below(2)) {
			release(*mr);
			*mr = NULL;
		} else {
			assert_int_equal(remote_write(*mr, (*mr)->addr, (*mr)->length, step), 0);
			fill_pattern(model + ((uint8_t *)(*mr)->addr - pages), (*mr)->length, step);
		}
		REQUIRE(memcmp(pages, model, size) == 0);
	}
	for (size_t i = 0; i < COUNT_OF(mrs); i++) {
		if (mrs[i])
			release(mrs[i]);
	}
	assert_int_equal(shared_mappings(), 0);
}

OWNER_TEST(the_pool_holds_only_touched_pages_of_live_regions)
{
	const size_t count = 3000;
	uint8_t *pages = fresh_pages(count);

	pages[5 * PAGE] = pages[2999 * PAGE] = 1;

	struct ibv_mr *mr = enrol(pages, count * PAGE);

	assert_int_equal(shared_bytes(pages, count * PAGE), if_sharing(count));
	assert_int_equal(pooled_bytes(), if_sharing(2));
	release(mr);
	assert_int_equal(pooled_bytes(), 0);
	assert_int_equal(pages[5 * PAGE] + pages[2999 * PAGE], 2);
}

OWNER_TEST(deregistering_spares_what_took_the_place_of_the_pages)
{
	uint8_t *pages = fresh_pages(8);

	memset(pages, 1, 8 * PAGE);

	struct ibv_mr *mr = enrol(pages, 8 * PAGE);

	/* Unseen, as when free() and malloc() do it. */
	REQUIRE(syscall(SYS_mmap, pages, 8 * PAGE, PROT_READ | PROT_WRITE,
			MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0L) == (long)pages);
	memset(pages, 2, 8 * PAGE);
	release(mr);
	expect_filled(pages, 8 * PAGE, 2);
	assert_int_equal(pooled_bytes(), 0);
}

OWNER_TEST(a_large_block_can_be_reallocated_while_and_after_it_is_registered)
{
	const size_t size = 1 << 20;

	for (int registered = 0; registered < 2; registered++) {
		uint8_t *block = malloc(size << registered);

		REQUIRE(block);
		fill_pattern(block, size, 4);

		struct ibv_mr *mr = enrol(block, size);

		if (!registered)
			release(mr);

		uint8_t *larger = realloc(block, 4 * size);

		REQUIRE(larger);
		memset(larger + size, 5, 3 * size);
		if (registered)
			release(mr);
		expect_pattern(larger, size, 4);
		expect_filled(larger + size, 3 * size, 5);
		free(larger);
		assert_int_equal(shared_mappings(), 0);
	}
}

OWNER_TEST(a_mapping_that_shrinks_and_grows_again_gains_zeros)
{
	uint8_t *pages = fresh_pages(8);

	memset(pages, 1, 8 * PAGE);
	enrol(pages, 8 * PAGE);
	REQUIRE(mremap(pages, 8 * PAGE, 4 * PAGE, 0) == pages);
	REQUIRE(mremap(pages, 4 * PAGE, 8 * PAGE, 0) == pages);
	expect_filled(pages, 4 * PAGE, 1);
	expect_filled(pages + 4 * PAGE, 4 * PAGE, 0);
}

static int page_in_child(uint8_t *page)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(msync(page, PAGE, MS_ASYNC) ? 0xff : *page);
	REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status));
	return WEXITSTATUS(status);
}

OWNER_TEST(advice_outlasts_registration_and_deregistration)
{
	uint8_t *wiped = fresh_pages(1), *early = fresh_pages(1), *late = fresh_pages(1);

	*wiped = *early = *late = 1;
	REQUIRE(madvise(wiped, PAGE, MADV_WIPEONFORK) == 0);
	REQUIRE(madvise(early, PAGE, MADV_DONTFORK) == 0);
	enrol(wiped, PAGE);
	enrol(early, PAGE);

	struct ibv_mr *mr = enrol(late, PAGE);

	REQUIRE(madvise(late, PAGE, MADV_DONTFORK) == 0);
	release(mr);
	assert_int_equal(page_in_child(wiped), 0);
	assert_int_equal(page_in_child(early), 0xff);
	assert_int_equal(page_in_child(late), 0xff);
}

OWNER_TEST(short_registrations_stop_moving_pages)
{
	const size_t size = 256 * PAGE;
	uint8_t *pages = fresh_pages(256);
	bool moved = true;

	memset(pages, 1, size);
	for (int round = 0; moved; round++) {
		struct ibv_mr *mr = enrol(pages, size);

		REQUIRE(round < 10000);
		moved = shared_bytes(pages, size);
		release(mr);
	}
	expect_filled(pages, size, 1);
}

static void offer_memory(struct peer *parent, const void *unused)
{
	(void)unused;
	connect_peer(ENDPOINT(), parent);
	peer_linger(parent);
}

OWNER_TEST(nothing_of_a_dead_peer_is_kept)
{
	size_t bytes, pools = count_pools(&bytes);

	for (int round = 0; round < 5; round++) {
		struct peer *peer = peer_start(offer_memory, NULL);
		struct endpoint *endpoint =
			ENDPOINT(.buffer = map_memory(PAGE, MAP_SHARED), .size = PAGE);

		connect_peer(endpoint, peer);
		post_op(endpoint, IBV_WR_RDMA_WRITE, 64);
		expect_send(endpoint, IBV_WC_SUCCESS);
		assert_int_equal(shared_mappings(), shares(false));
		peer_kill(peer);
		release(endpoint->qp);
		WAIT_UNTIL(shared_mappings() == 0);
	}
	/* The initiator's may have come since we counted. */
	WAIT_UNTIL(count_pools(&bytes) <= pools + 1);
}

static void deregister_import(struct peer *parent, const void *argument)
{
	const struct ibv_mr *mr = argument;
	struct ibv_context *context = own_context(ibv_import_device(dup(mr->context->cmd_fd)));
	struct ibv_pd *pd = ibv_import_pd(context, mr->pd->handle);

	(void)parent;
	REQUIRE(pd);

	struct ibv_mr *imported = ibv_import_mr(pd, mr->handle);

	REQUIRE(imported);
	assert_int_equal(ibv_dereg_mr(imported), 0);
	ibv_unimport_pd(pd);
}

OWNER_TEST(pages_come_back_when_an_importer_deregisters)
{
	uint8_t *pages = fresh_pages(8);
	struct ibv_mr *mr = enrol(pages, 8 * PAGE);

	fill_pattern(pages, 8 * PAGE, 6);
	peer_join(peer_start(deregister_import, mr));
	disown(mr);
	ibv_unimport_mr(mr);
	WAIT_UNTIL(shared_mappings() == 0);
	expect_pattern(pages, 8 * PAGE, 6);
}
