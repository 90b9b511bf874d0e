/* Memory windows. The owner binds them, and the client uses them. */
#include "extended/extended.h"

enum {
	START = 1024,
	SPAN = 256,
};

enum way {
	BY_BIND_MW,
	BY_POST_SEND,
	BY_BUILDER
};

struct binding {
	const char *name;
	enum way way;
};

static const struct binding bindings[] = {
	{ "type 1", BY_BIND_MW },
	{ "type 2 by ibv_post_send", BY_POST_SEND },
	{ "type 2 by builder", BY_BUILDER },
};

static const struct binding type_2_bindings[] = {
	{ "ibv_post_send", BY_POST_SEND },
	{ "builder", BY_BUILDER },
};

struct scene {
	enum way way;
	struct endpoint *owner, *client;
	struct ibv_mw *window;
	/* What the next bind asks for. The MR itself allows no remote access. */
	struct ibv_mw_bind_info info;
	uint8_t *bytes;
	uint32_t rkey;
};

static struct scene set_up_on(enum way way, enum ibv_qp_type type)
{
	struct scene s = { .way = way, .owner = EXTENDED_ENDPOINT(.type = type) };

	s.client = EXTENDED_ENDPOINT(.type = type);
	connect_pair(s.owner, s.client);
	s.bytes = s.owner->buffer + START;
	s.info = (struct ibv_mw_bind_info){
		.mr = make_mr(s.owner->pd, s.owner->buffer, PAGE, BINDABLE),
		.addr = (uintptr_t)s.bytes,
		.length = SPAN,
		.mw_access_flags = REMOTE_ACCESS,
	};
	s.window = make_window(s.owner->pd, way == BY_BIND_MW ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);
	s.rkey = s.window->rkey;
	fill_pattern(s.client->buffer, SPAN, 1);
	return s;
}

static struct scene set_up(enum way way)
{
	return set_up_on(way, IBV_QPT_RC);
}

static int post_bind(struct scene *s)
{
	if (s->way == BY_BIND_MW) {
		struct ibv_mw_bind bind = { .wr_id = ++s->owner->last_wr_id,
					    .send_flags = IBV_SEND_SIGNALED,
					    .bind_info = s->info };
		int error = ibv_bind_mw(s->owner->qp, s->window, &bind);

		s->rkey = s->window->rkey;
		return error;
	}
	s->rkey = ibv_inc_rkey(s->rkey);
	if (s->way == BY_BUILDER) {
		struct ibv_qp_ex *qp = start_batch(s->owner);

		ibv_wr_bind_mw(qp, s->window, s->rkey, &s->info);
		return ibv_wr_complete(qp);
	}

	struct request request = make_request(s->owner, IBV_WR_BIND_MW, 0);

	request.wr.bind_mw.mw = s->window;
	request.wr.bind_mw.rkey = s->rkey;
	request.wr.bind_mw.bind_info = s->info;
	return try_post(s->owner, request);
}

static void bind_window(struct scene *s)
{
	assert_int_equal(post_bind(s), 0);

	struct ibv_wc wc = expect_send(s->owner, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_BIND_MW);
	assert_int_equal(wc.wr_id, s->owner->last_wr_id);
}

static void expect_bind_error(struct scene *s)
{
	assert_int_equal(post_bind(s), 0);
	expect_send(s->owner, IBV_WC_MW_BIND_ERR);
	expect_state(s->owner, IBV_QPS_ERR);
}

/* Some mistakes are caught when posting by one device, and by completion on another. */
static void expect_bind_to_fail(struct scene *s)
{
	if (post_bind(s) == 0)
		expect_send(s->owner, IBV_WC_MW_BIND_ERR);
}

static struct scene bound(enum way way)
{
	struct scene s = set_up(way);

	bind_window(&s);
	return s;
}

static struct ibv_wc invalidate(const struct scene *s, struct endpoint *from,
				enum ibv_wr_opcode opcode, uint32_t rkey)
{
	if (s->way == BY_BUILDER) {
		struct ibv_qp_ex *qp = start_batch(from);

		if (opcode == IBV_WR_LOCAL_INV) {
			ibv_wr_local_inv(qp, rkey);
		} else {
			ibv_wr_send_inv(qp, rkey);
			ibv_wr_set_sge(qp, from->mr->lkey, (uintptr_t)from->buffer, 8);
		}
		assert_int_equal(ibv_wr_complete(qp), 0);
	} else {
		struct request request = make_request(from, opcode, is_send(opcode) ? 8 : 0);

		request.wr.invalidate_rkey = rkey;
		post(from, request);
	}
	return next_completion(from->send_cq);
}

static void unbind(struct scene *s)
{
	if (s->way == BY_BIND_MW) {
		struct ibv_mw_bind_info info = s->info;

		s->info = (struct ibv_mw_bind_info){ 0 };
		bind_window(s);
		s->info = info;
		return;
	}

	struct ibv_wc wc = invalidate(s, s->owner, IBV_WR_LOCAL_INV, s->rkey);

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, IBV_WC_LOCAL_INV);
}

#define write_through(s, rkey) access_remote((s).client, IBV_WR_RDMA_WRITE, (s).info.addr, rkey, 8)
#define expect_open(s) assert_int_equal(write_through(s, (s).rkey), IBV_WC_SUCCESS)
#define expect_shut(s, rkey) assert_int_equal(write_through(s, rkey), IBV_WC_REM_ACCESS_ERR)

TEST(the_device_advertises_windows)
{
	struct ibv_device_attr limits = device_limits(open_device(0));

	assert_true(limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW);
	assert_true(limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	assert_true(limits.max_mw > 0);
}

TEST(a_window_has_the_common_fields_and_keeps_its_pd_busy)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_mw *window = make_window(pd, IBV_MW_TYPE_2);

	assert_ptr_equal(window->pd, pd);
	assert_ptr_equal(window->context, pd->context);
	assert_int_equal(window->type, IBV_MW_TYPE_2);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	expect_refusal(ibv_alloc_mw(pd, IBV_MW_TYPE_2 + 1), EINVAL);
}

TEST_EACH(an_unbound_window_grants_nothing, bindings)
{
	struct scene s = set_up(row->way);

	expect_shut(s, s.rkey);
}

TEST_EACH(a_window_grants_what_its_mr_does_not, bindings)
{
	struct scene s = bound(row->way);

	assert_int_equal(access_remote(s.client, IBV_WR_RDMA_WRITE, s.info.addr, s.rkey, SPAN),
			 IBV_WC_SUCCESS);
	expect_pattern(s.bytes, SPAN, 1);
	fill_pattern(s.bytes, SPAN, 2);
	assert_int_equal(access_remote(s.client, IBV_WR_RDMA_READ, s.info.addr, s.rkey, SPAN),
			 IBV_WC_SUCCESS);
	expect_pattern(s.client->buffer, SPAN, 2);
	expect_shut(s, s.info.mr->rkey);
}

TEST_EACH(a_window_ends_at_its_bounds, bindings)
{
	static const int offsets[] = { -8, -1, SPAN - 7, SPAN };

	for (size_t i = 0; i < COUNT_OF(offsets); i++) {
		struct scene s = bound(row->way);

		note_case("offset %d", offsets[i]);
		assert_int_equal(access_remote(s.client, IBV_WR_RDMA_WRITE,
					       (uintptr_t)(s.bytes + offsets[i]), s.rkey, 8),
				 IBV_WC_REM_ACCESS_ERR);
		expect_filled(s.owner->buffer, PAGE, 0);
	}
}

TEST_EACH(each_operation_needs_its_own_right, bindings)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		unsigned right;
	} needs[] = { { IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE },
		      { IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
		      { IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC } };

	for (size_t i = 0; i < COUNT_OF(needs); i++) {
		struct scene s = set_up(row->way);

		note_case("opcode %d", needs[i].opcode);
		s.info.mw_access_flags = needs[i].right;
		bind_window(&s);
		assert_int_equal(access_remote(s.client, needs[i].opcode, s.info.addr, s.rkey, 8),
				 IBV_WC_SUCCESS);
		unbind(&s);
		s.info.mw_access_flags = REMOTE_ACCESS & ~needs[i].right;
		bind_window(&s);
		assert_int_equal(access_remote(s.client, needs[i].opcode, s.info.addr, s.rkey, 8),
				 IBV_WC_REM_ACCESS_ERR);
	}
}

TEST_EACH(a_window_is_no_local_key, bindings)
{
	struct scene s = bound(row->way);

	assert_int_equal(access_local(s.owner, IBV_WR_RDMA_WRITE, sge_at(s.bytes, 8, s.rkey)),
			 IBV_WC_LOC_PROT_ERR);
}

TEST_EACH(a_zero_based_window_takes_offsets, type_2_bindings)
{
	struct scene s = set_up(row->way);

	s.info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	bind_window(&s);
	assert_int_equal(access_remote(s.client, IBV_WR_RDMA_WRITE, SPAN - 8, s.rkey, 8),
			 IBV_WC_SUCCESS);
	expect_filled(s.owner->buffer, START + SPAN - 8, 0);
	expect_pattern(s.bytes + SPAN - 8, 8, 1);
	expect_shut(s, s.rkey);
}

TEST(a_type_1_window_cannot_be_zero_based)
{
	struct scene s = set_up(BY_BIND_MW);

	s.info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	expect_bind_to_fail(&s);
}

TEST_EACH(a_window_follows_the_iova_of_its_mr, bindings)
{
	const uint64_t iova = 0x70000000;
	struct scene s = set_up(row->way);

	s.info.mr = own_mr(ibv_reg_mr_iova(s.owner->pd, s.owner->buffer, PAGE, iova, BINDABLE));
	s.info.addr = iova + START;
	bind_window(&s);
	expect_open(s);
	expect_pattern(s.bytes, 8, 1);
	release(s.window);
}

TEST_EACH(the_mr_must_allow_binding, bindings)
{
	struct scene s = set_up(row->way);

	s.info.mr = s.owner->mr;
	expect_bind_error(&s);
}

TEST_EACH(a_writable_window_needs_a_writable_mr, bindings)
{
	static const unsigned rights[] = { IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_ATOMIC };

	for (size_t i = 0; i < COUNT_OF(rights); i++) {
		struct scene s = set_up(row->way);

		s.info.mr = make_mr(s.owner->pd, s.owner->buffer, PAGE, IBV_ACCESS_MW_BIND);
		s.info.mw_access_flags = IBV_ACCESS_REMOTE_READ;
		bind_window(&s);
		unbind(&s);
		s.info.mw_access_flags = rights[i];
		expect_bind_error(&s);
	}
}

TEST_EACH(a_window_must_lie_within_its_mr, bindings)
{
	static const struct {
		int offset;
		uint64_t length;
	} ranges[] = { { -1, 8 }, { PAGE - 7, 8 }, { 0, PAGE + 1 }, { 8, UINT64_MAX - 3 } };

	for (size_t i = 0; i < COUNT_OF(ranges); i++) {
		struct scene s = set_up(row->way);

		note_case("range %zu", i);
		s.info.addr = (uintptr_t)s.owner->buffer + (uint64_t)ranges[i].offset;
		s.info.length = ranges[i].length;
		expect_bind_to_fail(&s);
		release(s.info.mr);
	}
}

TEST_EACH(the_mr_must_be_of_the_windows_pd, bindings)
{
	struct scene s = set_up(row->way);

	s.info.mr = make_mr(make_pd(s.owner->context), s.owner->buffer, PAGE, BINDABLE);
	expect_bind_to_fail(&s);
}

TEST_EACH(the_qp_must_be_of_the_windows_pd, bindings)
{
	struct scene s = set_up(row->way);

	s.owner = EXTENDED_ENDPOINT(.context = s.owner->context);
	partner_of(s.owner);
	expect_bind_to_fail(&s);
}

TEST(each_type_has_its_own_way_to_bind)
{
	struct scene first = set_up(BY_BIND_MW), second = set_up(BY_POST_SEND);

	first.way = BY_POST_SEND;
	expect_bind_to_fail(&first);
	second.way = BY_BIND_MW;
	assert_int_equal(post_bind(&second), EINVAL);
}

TEST(a_datagram_qp_cannot_bind)
{
	struct scene s = set_up_on(BY_BIND_MW, IBV_QPT_UD);

	assert_int_not_equal(post_bind(&s), 0);
}

TEST_EACH(windows_work_on_uc, bindings)
{
	struct scene s = set_up_on(row->way, IBV_QPT_UC);

	bind_window(&s);
	expect_open(s);
	expect_delivery(s.client, s.owner);
	expect_pattern(s.bytes, 8, 1);
	unbind(&s);
}

TEST_EACH(a_bind_waits_its_turn_in_the_queue, bindings)
{
	struct scene s = set_up(row->way);

	post_op(s.owner, IBV_WR_SEND, 8);
	assert_int_equal(post_bind(&s), 0);
	expect_no_completion(s.owner->send_cq);
	post_receive_into(s.client, buffer_sge(s.client, PAGE, 8));
	assert_int_equal(expect_send(s.owner, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
	assert_int_equal(expect_send(s.owner, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	expect_open(s);
}

TEST_EACH(a_flushed_bind_binds_nothing, bindings)
{
	struct scene s = set_up(row->way);

	move_to(s.owner, IBV_QPS_ERR);
	assert_int_equal(post_bind(&s), 0);
	expect_send(s.owner, IBV_WC_WR_FLUSH_ERR);
	connect_again(s.owner, s.client);
	expect_shut(s, s.rkey);
	release(s.info.mr);
}

TEST(an_aborted_bind_binds_nothing)
{
	struct scene s = set_up(BY_BUILDER);
	struct ibv_qp_ex *qp = start_batch(s.owner);

	ibv_wr_bind_mw(qp, s.window, ibv_inc_rkey(s.rkey), &s.info);
	ibv_wr_abort(qp);
	expect_shut(s, ibv_inc_rkey(s.rkey));
	release(s.info.mr);
}

TEST_EACH(a_bound_window_keeps_its_mr_busy, bindings)
{
	struct scene s = bound(row->way);
	uint32_t rkey = s.rkey;

	assert_int_equal(ibv_dereg_mr(s.info.mr), EBUSY);
	assert_int_not_equal(ibv_rereg_mr(s.info.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
					  IBV_ACCESS_LOCAL_WRITE),
			     0);
	expect_open(s);
	unbind(&s);
	release(s.info.mr);
	expect_shut(s, rkey);
}

TEST_EACH(freeing_a_window_unbinds_it, bindings)
{
	struct scene s = bound(row->way);

	expect_open(s);
	release(s.window);
	expect_shut(s, s.rkey);
	release(s.info.mr);
}

TEST_EACH(only_the_newest_key_works, bindings)
{
	struct scene s = bound(row->way);
	uint32_t old = 0;

	/* More turns than the key's variable byte has values. */
	for (int turn = 0; turn < 300; turn++) {
		old = s.rkey;
		expect_open(s);
		unbind(&s);
		bind_window(&s);
		assert_int_equal(s.rkey >> 8, old >> 8);
	}
	expect_shut(s, old);
}

TEST(binding_type_1_again_moves_it_to_another_mr)
{
	struct scene s = bound(BY_BIND_MW);
	struct ibv_mr *first = s.info.mr;
	uint32_t old = s.rkey;

	s.info.mr = make_mr(s.owner->pd, heap_memory(SPAN), SPAN, BINDABLE);
	s.info.addr = (uintptr_t)s.info.mr->addr;
	bind_window(&s);
	release(first);
	expect_open(s);
	expect_pattern(s.info.mr->addr, 8, 1);
	expect_shut(s, old);
	release(s.window);
}

TEST_EACH(type_2_must_be_invalid_before_it_is_bound, type_2_bindings)
{
	struct scene s = bound(row->way);

	expect_bind_error(&s);
}

TEST_EACH(only_type_1_serves_other_qps_of_the_pd, bindings)
{
	struct scene s = bound(row->way);

	s.client = partner_of(ENDPOINT(.pd = s.owner->pd));
	assert_int_equal(write_through(s, s.rkey),
			 row->way == BY_BIND_MW ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	s.client = partner_of(ENDPOINT(.context = s.owner->context));
	expect_shut(s, s.rkey);
}

TEST_EACH(a_qp_can_go_before_the_window_it_bound, bindings)
{
	struct scene s = bound(row->way);

	release(s.owner->qp);
	s.client = partner_of(ENDPOINT(.pd = s.owner->pd));
	assert_int_equal(write_through(s, s.rkey),
			 row->way == BY_BIND_MW ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
}

TEST_EACH(a_send_invalidates_the_window, type_2_bindings)
{
	struct scene s = bound(row->way);

	for (int turn = 0; turn < 2; turn++) {
		if (turn)
			bind_window(&s);
		expect_open(s);
		post_receive(s.owner, 8);

		struct ibv_wc wc = invalidate(&s, s.client, IBV_WR_SEND_WITH_INV, s.rkey);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_int_equal(wc.opcode, IBV_WC_SEND);
		wc = expect_receive(s.owner, IBV_WC_SUCCESS);
		assert_int_equal(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM),
				 IBV_WC_WITH_INV);
		assert_int_equal(wc.invalidated_rkey, s.rkey);
		expect_pattern(s.owner->buffer, 8, 1);
	}
	release(s.info.mr);
	expect_shut(s, s.rkey);
}

static void expect_remote_refusal(struct scene *s, uint32_t rkey)
{
	post_receive(s->owner, 8);

	enum ibv_wc_status status = invalidate(s, s->client, IBV_WR_SEND_WITH_INV, rkey).status;

	REQUIRE(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR);
	assert_int_not_equal(next_completion(s->owner->recv_cq).status, IBV_WC_SUCCESS);
	connect_again(s->owner, s->client);
}

static void expect_local_refusal(struct scene *s, uint32_t rkey)
{
	assert_int_not_equal(invalidate(s, s->owner, IBV_WR_LOCAL_INV, rkey).status,
			     IBV_WC_SUCCESS);
	connect_again(s->owner, s->client);
}

static const struct {
	const char *name;
	void (*expect_refused)(struct scene *s, uint32_t rkey);
} invalidations[] = { { "local", expect_local_refusal }, { "by send", expect_remote_refusal } };

TEST_EACH(neither_type_1_nor_an_mr_can_be_invalidated, invalidations)
{
	struct scene s = bound(BY_BIND_MW);

	row->expect_refused(&s, s.rkey);
	row->expect_refused(&s, s.owner->mr->rkey);
	row->expect_refused(&s, ~s.rkey);
	expect_open(s);
	assert_int_equal(write_through(s, s.owner->mr->rkey), IBV_WC_SUCCESS);
}

TEST_EACH(another_pd_cannot_invalidate_a_window, invalidations)
{
	struct scene s = bound(BY_POST_SEND), other = set_up(BY_POST_SEND);

	row->expect_refused(&other, s.rkey);
	expect_open(s);
}

TEST(a_send_to_another_qp_cannot_invalidate_a_window)
{
	struct scene s = bound(BY_POST_SEND), other = s;

	other.owner = ENDPOINT(.pd = s.owner->pd);
	other.client = partner_of(other.owner);
	expect_remote_refusal(&other, s.rkey);
	expect_open(s);
}

static void use_and_invalidate(struct peer *parent, const void *argument)
{
	struct scene s = { .way = BY_POST_SEND, .client = ENDPOINT() };

	(void)argument;
	connect_peer(s.client, parent);
	s.info.addr = peer_hear(parent);
	s.rkey = (uint32_t)peer_hear(parent);
	fill_pattern(s.client->buffer, 8, 1);
	expect_open(s);
	assert_int_equal(invalidate(&s, s.client, IBV_WR_SEND_WITH_INV, s.rkey).status,
			 IBV_WC_SUCCESS);
	peer_sync(parent);
	expect_shut(s, s.rkey);
}

TEST(another_process_uses_and_invalidates_a_window)
{
	struct peer *client = peer_start(use_and_invalidate, NULL);
	struct scene s = set_up(BY_POST_SEND);

	move_to(s.owner, IBV_QPS_RESET);
	connect_peer(s.owner, client);
	bind_window(&s);
	post_receive(s.owner, 8);
	peer_tell(client, s.info.addr);
	peer_tell(client, s.rkey);
	assert_int_equal(expect_receive(s.owner, IBV_WC_SUCCESS).invalidated_rkey, s.rkey);
	expect_pattern(s.bytes, 8, 1);
	release(s.info.mr);
	peer_sync(client);
}
