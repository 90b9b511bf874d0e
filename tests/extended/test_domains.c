/* Parent domains and thread domains. */
#include "extended/extended.h"

static int dispose_td(void *td)
{
	return ibv_dealloc_td(td);
}

static struct ibv_td *make_td(struct ibv_context *context)
{
	struct ibv_td_init_attr attr = { 0 };

	return defer(dispose_td, ibv_alloc_td(context, &attr));
}

static struct ibv_pd *make_parent(struct ibv_pd *pd, struct ibv_td *td)
{
	struct ibv_parent_domain_init_attr attr = { .pd = pd, .td = td };

	return own_pd(ibv_alloc_parent_domain(pd->context, &attr));
}

static struct ibv_cq *make_cq_in(struct ibv_pd *parent)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 16,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
					    .parent_domain = parent };

	return defer(dispose_cq, ibv_create_cq_ex(parent->context, &attr));
}

TEST(a_parent_domain_is_interchangeable_with_its_pd)
{
	struct ibv_pd *pd = make_pd(open_device(0)), *parent = make_parent(pd, NULL);
	struct endpoint *ends[] = { ENDPOINT(.pd = pd), ENDPOINT(.srq = make_srq(parent, 4, 1)) };

	assert_ptr_equal(parent->context, pd->context);
	assert_ptr_equal(ends[1]->qp->pd, parent);
	assert_ptr_equal(ends[1]->mr->pd, parent);
	connect_pair(ends[0], ends[1]);
	expect_delivery(ends[0], ends[1]);
	for (size_t i = 0; i < 2; i++) {
		struct endpoint *own = ends[i], *other = ends[1 - i];
		struct request request = make_request(own, IBV_WR_RDMA_WRITE, 8);

		/* Each key is used on the QP of the other domain. */
		request.sge = buffer_sge(other, 0, 8);
		set_target(&request, (uintptr_t)own->buffer, own->mr->rkey);
		fill_pattern(other->buffer, 8, i);
		assert_int_equal(outcome_of(own, request), IBV_WC_SUCCESS);
		expect_pattern(own->buffer, 8, i);
	}
}

TEST(each_domain_is_busy_while_in_use)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_td *td = make_td(pd->context);
	struct ibv_pd *parent = make_parent(pd, td);

	assert_ptr_equal(td->context, pd->context);
	assert_int_equal(ibv_dealloc_td(td), EBUSY);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);

	struct ibv_srq *srq = make_srq(parent, 4, 1);

	assert_int_equal(ibv_dealloc_pd(parent), EBUSY);
	release(srq);

	struct ibv_cq *cq = make_cq_in(parent);

	assert_int_equal(ibv_dealloc_pd(parent), EBUSY);
	release(cq);
}

TEST(the_pd_outlives_its_parent_domain)
{
	struct endpoint *a = ENDPOINT();

	release(make_parent(a->pd, NULL));
	expect_delivery(a, partner_of(a));
}

TEST(bad_attributes_are_refused)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_parent_domain_init_attr no_pd = { 0 },
					   unknown = { .pd = pd, .comp_mask = 1 << 9 };
	struct ibv_td_init_attr td = { .comp_mask = 1 };
	struct ibv_cq_init_attr_ex cq = { .cqe = 4,
					  .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
					  .parent_domain = pd };

	expect_refusal(ibv_alloc_parent_domain(pd->context, &no_pd), EINVAL);
	expect_failure(ibv_alloc_parent_domain(pd->context, &unknown));
	expect_failure(ibv_alloc_td(pd->context, &td));
	expect_refusal(ibv_create_cq_ex(pd->context, &cq), EINVAL);
}

TEST(a_qp_in_a_thread_domain_waits_for_receives_as_any_other)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_pd *parent = make_parent(pd, make_td(pd->context));
	struct endpoint *a = EXTENDED_ENDPOINT(.pd = parent, .send_cq = make_cq_in(parent));
	struct endpoint *b = partner_of(a);

	for (uint64_t turn = 0; turn < 200; turn += 2) {
		for (uint64_t value = turn; value < turn + 2; value++) {
			struct ibv_qp_ex *qp = start_batch(a);

			ibv_wr_send(qp);
			ibv_wr_set_inline_data(qp, &value, sizeof(value));
			assert_int_equal(ibv_wr_complete(qp), 0);
		}
		for (uint64_t value = turn; value < turn + 2; value++) {
			post_receive(b, sizeof(value));
			expect_send(a, IBV_WC_SUCCESS);
			expect_receive(b, IBV_WC_SUCCESS);
			assert_memory_equal(b->buffer, &value, sizeof(value));
		}
	}
}

struct allocator {
	const char *name;
	bool declines;
};

static const struct allocator allocators[] = { { "own memory", false }, { "default", true } };

struct ledger {
	bool declines;
	int outstanding;
};

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment,
		      uint64_t type)
{
	struct ledger *ledger = context;
	void *memory = NULL;

	(void)pd, (void)type;
	if (ledger->declines)
		return IBV_ALLOCATOR_USE_DEFAULT; /* NOLINT(performance-no-int-to-ptr) */
	REQUIRE(posix_memalign(&memory, alignment < PAGE ? PAGE : alignment, size) == 0);
	ledger->outstanding++;
	return memset(memory, 0, size);
}

static void deallocate(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
	struct ledger *ledger = context;

	(void)pd, (void)type;
	ledger->outstanding--;
	free(memory);
}

TEST_EACH(what_an_allocator_gives_is_given_back, allocators)
{
	static struct ledger ledger;
	struct ibv_parent_domain_init_attr attr = {
		.pd = make_pd(open_device(0)),
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = allocate,
		.free = deallocate,
		.pd_context = &ledger,
	};

	ledger = (struct ledger){ .declines = row->declines };

	struct ibv_pd *parent = own_pd(ibv_alloc_parent_domain(attr.pd->context, &attr));
	struct endpoint *a = ENDPOINT(.pd = parent, .send_cq = make_cq_in(parent));

	expect_delivery(a, partner_of(a));
	assert_int_equal(release_all(), 0);
	assert_int_equal(ledger.outstanding, 0);
}
