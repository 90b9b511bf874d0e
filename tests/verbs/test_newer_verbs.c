/* FLUSH, dma-buf, CQ moderation, resizing an SRQ, and answers that follow Linux's. */
#include "verbs/pair.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

/* The ABI of rdma-core 45 and later. */
enum {
	FLUSH_GLOBAL_ACCESS = 1 << 8,
	FLUSH_PERSISTENT_ACCESS = 1 << 9,
	WITH_FLUSH = 1 << 11,
	WC_FLUSH = 8,
	GLOBAL = 1,
	PERSISTENT = 2,
	RANGE = 0,
	WHOLE_MR = 1,
	MASK_IOVA = 1,
	MASK_ADDR = 2,
	MASK_FD = 4,
	MASK_FD_OFFSET = 8,
	MASK_DMAH = 16,
};

struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
};

static struct ibv_qp *create_flushing_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex attr = { .comp_mask = IBV_QP_INIT_ATTR_PD |
							 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .pd = pd,
					    .send_ops_flags = WITH_FLUSH };

	memcpy(&attr, init, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	return ibv_create_qp_ex(pd->context, &attr);
}

static const struct flush {
	const char *name;
	unsigned qp_access, mr_access;
	uint8_t type, level;
	size_t offset;
	enum ibv_wc_status status;
} flushes[] = {
	{ "range", FLUSH_GLOBAL_ACCESS, FLUSH_GLOBAL_ACCESS, GLOBAL, RANGE, 0, IBV_WC_SUCCESS },
	{ "past_the_end", FLUSH_GLOBAL_ACCESS, FLUSH_GLOBAL_ACCESS, GLOBAL, RANGE, 1,
	  IBV_WC_REM_ACCESS_ERR },
	{ "whole_region", FLUSH_GLOBAL_ACCESS, FLUSH_GLOBAL_ACCESS, GLOBAL, WHOLE_MR, 1,
	  IBV_WC_SUCCESS },
	{ "region_forbids", FLUSH_GLOBAL_ACCESS, 0, GLOBAL, RANGE, 0, IBV_WC_REM_ACCESS_ERR },
	{ "qp_forbids", 0, FLUSH_GLOBAL_ACCESS, GLOBAL, RANGE, 0, IBV_WC_REM_INV_REQ_ERR },
	{ "not_persistent", FLUSH_GLOBAL_ACCESS | FLUSH_PERSISTENT_ACCESS, FLUSH_GLOBAL_ACCESS,
	  PERSISTENT, RANGE, 0, IBV_WC_REM_ACCESS_ERR },
};

TEST_EACH(a_flush_needs_its_rights_and_its_range, flushes)
{
	struct pair pair = UNCONNECTED_PAIR(.create_qp = create_flushing_qp);
	struct ibv_mr *mr = make_mr(pair.b->pd, pair.b->buffer, pair.b->size, row->mr_access);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair.a->qp);
	void (*flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

	memcpy(&flush, (char *)qp + offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof(flush),
	       sizeof(flush));
	pair.b->attr.qp_access_flags |= row->qp_access;
	pair_connect(pair);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	flush(qp, mr->rkey, (uintptr_t)mr->addr + row->offset, mr->length, row->type, row->level);
	assert_int_equal(ibv_wr_complete(qp), 0);

	struct ibv_wc wc = expect_send(pair.a, row->status);

	if (row->status)
		return;
	assert_int_equal(wc.opcode, WC_FLUSH);
	expect_delivery(pair.a, pair.b);
}

static int buffer_descriptor(size_t size)
{
	int fd = memfd_create("gpu", MFD_CLOEXEC);

	REQUIRE(fd >= 0 && !ftruncate(fd, (off_t)size));
	return fd;
}

TEST(a_descriptor_is_registered_at_an_offset_and_outlives_its_closing)
{
	const size_t page = (size_t)getpagesize(), offset = page + 8;
	const uint64_t iova = 0x70000008;
	struct pair pair = PAIR();
	int fd = buffer_descriptor(3 * page);
	uint8_t *view = mmap(NULL, 3 * page, PROT_READ, MAP_SHARED, fd, 0);
	struct request request = make_request(pair.a, IBV_WR_RDMA_WRITE, 100);

	expect_refusal(ibv_reg_dmabuf_mr(pair.b->pd, offset, 2 * page, iova, fd, 0), EINVAL);
	expect_refusal(ibv_reg_dmabuf_mr(pair.b->pd, offset, page, iova + 1, fd, 0), EINVAL);

	struct ibv_mr *mr =
		own_mr(ibv_reg_dmabuf_mr(pair.b->pd, offset, page, iova, fd, FULL_ACCESS));

	close(fd);
	expect_refusal(ibv_reg_dmabuf_mr(pair.b->pd, 0, page, 0, -1, 0), EBADF);
	fill_pattern(pair.a->buffer, 100, 7);
	set_target(&request, iova + 16, mr->rkey);
	post(pair.a, request);
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_pattern(view + offset + 16, 100, 7);
	munmap(view, 3 * page);
}

TEST(the_extended_call_registers_an_address_or_a_descriptor)
{
	struct ibv_mr *(*reg_mr_ex)(struct ibv_pd *, struct mr_init_attr *);
	void *symbol = dlsym(RTLD_DEFAULT, "ibv_reg_mr_ex");
	struct endpoint *own = ENDPOINT();
	struct mr_init_attr attr = { .length = 64,
				     .comp_mask = MASK_ADDR,
				     .addr = own->buffer,
				     .fd = buffer_descriptor(64) };

	REQUIRE(symbol);
	memcpy(&reg_mr_ex, &symbol, sizeof(symbol));
	assert_ptr_equal(own_mr(reg_mr_ex(own->pd, &attr))->addr, own->buffer);
	attr.comp_mask = MASK_FD | MASK_FD_OFFSET | MASK_IOVA;
	assert_int_equal(own_mr(reg_mr_ex(own->pd, &attr))->length, 64);
	attr.comp_mask |= MASK_ADDR;
	expect_refusal(reg_mr_ex(own->pd, &attr), EINVAL);
	attr.comp_mask = MASK_ADDR | MASK_DMAH;
	expect_refusal(reg_mr_ex(own->pd, &attr), EOPNOTSUPP);
	close(attr.fd);
}

TEST(an_empty_region_must_lie_inside_a_page)
{
	struct endpoint *own = ENDPOINT();

	assert_int_equal(make_mr(own->pd, own->buffer + 8, 0, FULL_ACCESS)->length, 0);
	expect_refusal(ibv_reg_mr(own->pd, own->buffer, 0, FULL_ACCESS), EINVAL);
}

TEST(a_feature_that_the_device_lacks_is_not_supported)
{
	struct pair pair = PAIR();
	struct ibv_parent_domain_init_attr domain = { .pd = pair.a->pd, .comp_mask = 1 << 20 };

	expect_refusal(ibv_alloc_parent_domain(pair.a->context, &domain), EOPNOTSUPP);
	assert_int_equal(try_modify(pair.a, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_RATE_LIMIT),
			 EOPNOTSUPP);
}

TEST(a_connected_qp_gets_the_routes_hop_limit)
{
	struct pair pair = UNCONNECTED_PAIR();

	aim_at(pair.a, endpoint_address(pair.b));
	pair.a->attr.ah_attr.grh.hop_limit = 1;
	move_to(pair.a, IBV_QPS_RTR);
	assert_int_equal(query_qp(pair.a->qp).ah_attr.grh.hop_limit, 64);
}

static int moderate(struct ibv_cq *cq, uint16_t count, uint16_t period)
{
	return ibv_modify_cq(
		cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { count, period } });
}

static uint64_t microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

TEST(moderation_holds_an_event_back_for_its_period)
{
	const uint16_t period = 4000;
	struct pair pair = PAIR(.channel = true);
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(moderate(pair.b->recv_cq, 8, UINT16_MAX), EINVAL);
	assert_int_equal(moderate(pair.b->recv_cq, 8, period), 0);
	for (int round = 0; round < 5; round++) {
		uint64_t start = microseconds();

		assert_int_equal(ibv_req_notify_cq(pair.b->recv_cq, 0), 0);
		post(pair.a, prepare(pair, IBV_WR_SEND, 8));
		REQUIRE(readable_within(pair.b->channel->fd, PATIENCE_MS));
		REQUIRE(microseconds() - start >= period);
		assert_int_equal(ibv_get_cq_event(pair.b->channel, &cq, &context), 0);
		ibv_ack_cq_events(cq, 1);
		finish(pair, IBV_WR_SEND);
	}
}

/* False if the period ran out first. The event is then the timer's, and may still be on its way. */
static bool expect_event_by_count(void)
{
	const uint16_t count = 3, period = 4000;
	struct pair pair = PAIR(.channel = true);
	uint64_t start = microseconds();

	assert_int_equal(moderate(pair.a->send_cq, count, period), 0);
	assert_int_equal(ibv_req_notify_cq(pair.a->send_cq, 0), 0);
	for (int i = 0; i < count; i++) {
		post_op(pair.a, IBV_WR_RDMA_WRITE, 8);
		expect_send(pair.a, IBV_WC_SUCCESS);
	}

	bool is_in_time = microseconds() - start < period;

	REQUIRE(readable_within(pair.a->channel->fd,
				is_in_time && !link_is_wire() ? 0 : PATIENCE_MS));
	return is_in_time || link_is_wire();
}

TEST(moderation_sends_the_event_with_the_last_completion_of_its_count)
{
	WAIT_UNTIL(expect_event_by_count());
}

static int resize(struct ibv_srq *srq, uint32_t depth)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = depth }, IBV_SRQ_MAX_WR);
}

TEST(a_resized_srq_keeps_its_receives_in_order)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_srq *srq = make_srq(pd, 4, 1);
	struct endpoint *a = ENDPOINT(),
			*b = ENDPOINT(.context = pd->context, .pd = pd, .srq = srq);
	uint64_t expected = 1;

	connect_pair(a, b);
	for (uint32_t depth = 4, held = 0; depth < 200; depth *= 3) {
		assert_int_equal(resize(srq, depth), 0);
		for (; held < depth; held++)
			post_receive(b, 8);
		assert_int_equal(try_post_receive(b, 0, NULL, 0), ENOMEM);
		assert_int_equal(resize(srq, depth - 1), EINVAL);
		for (; held > 2; held--) {
			post_op(a, IBV_WR_SEND, 8);
			expect_send(a, IBV_WC_SUCCESS);
			assert_int_equal(expect_receive(b, IBV_WC_SUCCESS).wr_id, expected++);
		}
	}
	assert_int_equal(resize(srq, 2), 0);
	assert_int_equal(try_post_receive(b, 0, NULL, 0), ENOMEM);
}

TEST(a_gid_resolves_to_its_ethernet_address)
{
	struct ibv_context *context = open_device(0);
	struct ibv_ah_attr own = route_to(local_gid(context));
	struct ibv_ah_attr group =
		route_to((union ibv_gid){ .raw = { [10] = 0xff, 0xff, 239, 129, 2, 3 } });
	uint8_t mac[ETHERNET_LL_SIZE];
	uint16_t vlan = 0;

	assert_int_equal(ibv_resolve_eth_l2_from_gid(context, &own, mac, &vlan), 0);
	assert_int_equal(vlan, UINT16_MAX);
	assert_int_equal(ibv_resolve_eth_l2_from_gid(context, &group, mac, NULL), 0);
	assert_memory_equal(mac, "\x01\x00\x5e\x01\x02\x03", sizeof(mac));
}
