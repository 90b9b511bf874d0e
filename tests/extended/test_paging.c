/* On-demand paging: the key follows whatever is mapped at the time of each access. */
#include "extended/extended.h"

#include <unistd.h>

enum {
	LENGTH = 3 * PAGE,
	ON_DEMAND = FULL_ACCESS | IBV_ACCESS_ON_DEMAND,
};

struct paging {
	const char *name;
	bool implicit;
};

static const struct paging pagings[] = { { "explicit", false }, { "implicit", true } };

static struct ibv_mr *register_on_demand(const struct paging *paging, struct ibv_pd *pd,
					 void *memory)
{
	return paging->implicit ? make_mr(pd, NULL, SIZE_MAX, ON_DEMAND)
				: make_mr(pd, memory, LENGTH, ON_DEMAND);
}

static void map_anew(void *memory, int protection)
{
	REQUIRE(mmap(memory, LENGTH, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
		memory);
}

struct order {
	enum ibv_wr_opcode opcode;
	uint32_t rkey;
	uint64_t address, seed;
};

/* Writes the pattern of the seed, or checks that it reads it, and reports the status. */
static void obey(struct peer *parent, const void *argument)
{
	struct endpoint *client = ENDPOINT();
	struct order order;

	(void)argument;
	connect_peer(client, parent);
	while (peer_hear(parent)) {
		peer_receive(parent, &order, sizeof(order));
		fill_pattern(client->buffer, LENGTH,
			     order.seed + (order.opcode == IBV_WR_RDMA_READ));

		enum ibv_wc_status status =
			access_remote(client, order.opcode, order.address, order.rkey,
				      is_atomic(order.opcode) ? 8 : LENGTH);

		if (status == IBV_WC_SUCCESS && order.opcode == IBV_WR_RDMA_READ)
			expect_pattern(client->buffer, LENGTH, order.seed);
		peer_tell(parent, status);
	}
}

struct scene {
	struct peer *client;
	struct endpoint *server;
	uint8_t *memory;
	struct ibv_mr *mr;
};

static struct scene set_up(const struct paging *paging)
{
	struct scene s = { .client = peer_start(obey, NULL) };

	s.server = ENDPOINT();
	s.memory = map_memory(LENGTH, MAP_PRIVATE);
	s.mr = register_on_demand(paging, s.server->pd, s.memory);
	connect_peer(s.server, s.client);
	return s;
}

static uint64_t command(struct scene s, enum ibv_wr_opcode opcode, uint64_t seed)
{
	struct order order = { opcode, s.mr->rkey, (uintptr_t)s.memory, seed };

	peer_tell(s.client, true);
	peer_send(s.client, &order, sizeof(order));
	return peer_hear(s.client);
}

static void dismiss(struct scene s)
{
	peer_tell(s.client, false);
}

TEST(the_device_advertises_paging)
{
	const uint32_t all = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
			     IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
	struct ibv_odp_caps caps = extended_limits(open_device(0)).odp_caps;

	assert_int_equal(caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
	assert_int_equal(caps.per_transport_caps.rc_odp_caps & all, all);
}

TEST_EACH(remote_access_follows_the_mapping, pagings)
{
	struct scene s = set_up(row);
	const uint64_t one = 1;

	assert_int_equal(command(s, IBV_WR_RDMA_WRITE, 1), IBV_WC_SUCCESS);
	expect_pattern(s.memory, LENGTH, 1);
	map_anew(s.memory, PROT_READ | PROT_WRITE);
	fill_pattern(s.memory, LENGTH, 2);
	assert_int_equal(command(s, IBV_WR_RDMA_READ, 2), IBV_WC_SUCCESS);
	REQUIRE(madvise(s.memory, LENGTH, MADV_DONTNEED) == 0);
	assert_int_equal(command(s, IBV_WR_ATOMIC_FETCH_AND_ADD, 0), IBV_WC_SUCCESS);
	assert_memory_equal(s.memory, &one, 8);
	expect_filled(s.memory + 8, LENGTH - 8, 0);
	dismiss(s);
}

/* The machine's pages may be larger than PAGE. */
static void unmap_the_middle(uint8_t *memory)
{
	size_t page = (size_t)getpagesize();

	REQUIRE(munmap(memory + LENGTH / 2 / page * page, page) == 0);
}

TEST_EACH(remote_access_to_a_hole_fails, pagings)
{
	struct scene s = set_up(row);

	unmap_the_middle(s.memory);
	assert_int_not_equal(command(s, IBV_WR_RDMA_READ, 1), IBV_WC_SUCCESS);
	dismiss(s);
}

TEST_EACH(a_remote_write_respects_page_protection, pagings)
{
	struct scene s = set_up(row);

	fill_pattern(s.memory, LENGTH, 1);
	REQUIRE(mprotect(s.memory, LENGTH, PROT_READ) == 0);
	assert_int_equal(command(s, IBV_WR_RDMA_READ, 1), IBV_WC_SUCCESS);
	assert_int_not_equal(command(s, IBV_WR_RDMA_WRITE, 2), IBV_WC_SUCCESS);
	expect_pattern(s.memory, LENGTH, 1);
	dismiss(s);
}

TEST_EACH(local_access_follows_the_mapping, pagings)
{
	struct endpoint *a = ENDPOINT(), *b = partner_of(a);
	void *memory = map_memory(LENGTH, MAP_PRIVATE);

	/* Registration does not look at the pages. */
	map_anew(memory, PROT_NONE);

	struct ibv_sge sge = sge_at(memory, LENGTH, register_on_demand(row, a->pd, memory)->lkey);

	for (uint32_t length = 3; length <= LENGTH; length *= 8) {
		map_anew(memory, PROT_READ | PROT_WRITE);
		fill_pattern(b->buffer, length, length);
		post_receive_into(a, sge);
		post_op(b, IBV_WR_SEND, length);
		expect_receive(a, IBV_WC_SUCCESS);
		expect_pattern(memory, length, length);
	}
	fill_pattern(memory, LENGTH, 1);
	assert_int_equal(access_local(a, IBV_WR_RDMA_WRITE, sge), IBV_WC_SUCCESS);
	expect_pattern(b->buffer, LENGTH, 1);
}

TEST_EACH(a_fault_in_this_process_is_a_completion_not_a_signal, pagings)
{
	struct endpoint *a = ENDPOINT(), *b = partner_of(a);
	void *memory = map_memory(LENGTH, MAP_PRIVATE);
	struct ibv_mr *mr = register_on_demand(row, a->pd, memory);
	struct ibv_sge sge = sge_at(memory, 8, mr->lkey);

	map_anew(memory, PROT_NONE);
	assert_int_equal(access_local(a, IBV_WR_RDMA_WRITE, sge), IBV_WC_LOC_PROT_ERR);
	connect_again(a, b);
	assert_int_equal(access_local(a, IBV_WR_RDMA_READ, sge), IBV_WC_LOC_PROT_ERR);
	connect_again(a, b);
	post_receive(b, 8);
	assert_int_equal(access_local(a, IBV_WR_SEND, sge), IBV_WC_LOC_PROT_ERR);
	connect_again(a, b);
	assert_int_not_equal(access_remote(b, IBV_WR_ATOMIC_FETCH_AND_ADD, sge.addr, mr->rkey, 8),
			     IBV_WC_SUCCESS);
	connect_again(a, b);
	post_receive_into(a, sge);
	post_op(b, IBV_WR_SEND, 8);
	expect_receive(a, IBV_WC_LOC_PROT_ERR);
}

TEST(the_implicit_key_covers_stack_heap_and_registered_memory)
{
	struct endpoint *a = ENDPOINT(), *b = partner_of(a);
	struct ibv_mr *mr = make_mr(a->pd, NULL, SIZE_MAX, ON_DEMAND);
	uint8_t stack[64];
	void *places[] = { stack, heap_memory(64), a->buffer };

	for (size_t i = 0; i < COUNT_OF(places); i++) {
		fill_pattern(b->buffer, 64, i);
		assert_int_equal(access_local(a, IBV_WR_RDMA_READ, sge_at(places[i], 64, mr->lkey)),
				 IBV_WC_SUCCESS);
		expect_pattern(places[i], 64, i);
	}
	expect_failure(ibv_reg_mr(a->pd, NULL, SIZE_MAX, FULL_ACCESS));
}

TEST(an_explicit_region_has_bounds)
{
	struct endpoint *a = ENDPOINT();
	struct ibv_mr *mr = make_mr(a->pd, a->buffer, PAGE, ON_DEMAND);

	partner_of(a);
	assert_int_equal(access_local(a, IBV_WR_RDMA_WRITE, sge_at(a->buffer + 1, PAGE, mr->lkey)),
			 IBV_WC_LOC_PROT_ERR);
}

static int advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, struct ibv_sge sge)
{
	return ibv_advise_mr(pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1);
}

static size_t resident_pages(void *memory)
{
	unsigned char states[LENGTH / PAGE] = { 0 };
	size_t count = 0;

	REQUIRE(mincore(memory, LENGTH, states) == 0);
	for (size_t i = 0; i < COUNT_OF(states); i++)
		count += states[i] & 1;
	return count;
}

TEST_EACH(only_a_prefetch_brings_pages_in, pagings)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	void *memory = map_memory(LENGTH, MAP_PRIVATE);
	struct ibv_sge sge = sge_at(memory, LENGTH, register_on_demand(row, pd, memory)->lkey);

	assert_int_equal(advise(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, sge), 0);
	assert_int_equal(resident_pages(memory), 0);
	assert_int_equal(advise(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, sge), 0);
	assert_int_not_equal(resident_pages(memory), 0);
	fill_pattern(memory, LENGTH, 1);
	assert_int_equal(advise(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, sge), 0);
	assert_int_equal(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0, &sge, 1), 0);
	expect_pattern(memory, LENGTH, 1);
}

TEST(bad_advice_is_refused)
{
	const enum ibv_advise_mr_advice fetch = IBV_ADVISE_MR_ADVICE_PREFETCH;
	struct endpoint *a = ENDPOINT();
	uint8_t *memory = map_memory(LENGTH, MAP_PRIVATE);
	uint32_t lkey = make_mr(a->pd, memory, LENGTH, IBV_ACCESS_ON_DEMAND)->lkey;
	struct ibv_sge sge = sge_at(memory, LENGTH, lkey);

	assert_int_equal(advise(a->pd, fetch, sge), 0);
	assert_int_equal(advise(a->pd, fetch, sge_at(memory + 1, LENGTH, lkey)), EFAULT);
	assert_int_equal(ibv_advise_mr(a->pd, fetch, 1 << 8, &sge, 1), EINVAL);
	assert_int_equal(advise(a->pd, 99, sge), EOPNOTSUPP);
	assert_int_not_equal(advise(a->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, sge), 0);
	assert_int_not_equal(advise(a->pd, fetch, sge_at(memory, LENGTH, ~lkey)), 0);
	assert_int_not_equal(advise(a->pd, fetch, buffer_sge(a, 0, PAGE)), 0);
	assert_int_not_equal(advise(make_pd(a->context), fetch, sge), 0);
	unmap_the_middle(memory);
	assert_int_equal(advise(a->pd, fetch, sge), EFAULT);
}
