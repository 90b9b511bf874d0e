/* Handles, lifetimes, queries and closing. */
#include "dat/consumer.h"

enum {
	TYPES = DAT_HANDLE_TYPE_SRQ + 1
};

/* One of each type but the IA, whose handle is libdat2's. */
static void make_one_of_each(struct side *side, DAT_HANDLE all[TYPES])
{
	DAT_CONN_QUAL free_qualifier;
	DAT_PSP_HANDLE placeholder;

	dial(add_ep(side, RC), side, "");
	all[DAT_HANDLE_TYPE_CR] = next_request(side, RC);
	all[DAT_HANDLE_TYPE_EP] = side->ep;
	all[DAT_HANDLE_TYPE_EVD] = add_evd(side, 1, DAT_EVD_SOFTWARE_FLAG);
	all[DAT_HANDLE_TYPE_LMR] = side->lmr;
	all[DAT_HANDLE_TYPE_PSP] = side->psp;
	all[DAT_HANDLE_TYPE_SRQ] = add_srq(side);
	ok(dat_pz_create(side->ia, &all[DAT_HANDLE_TYPE_PZ]));
	ok(dat_rmr_create(side->pz, &all[DAT_HANDLE_TYPE_RMR]));
	ok(dat_cno_create(side->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &all[DAT_HANDLE_TYPE_CNO]));
	ok(dat_psp_create_any(side->ia, &free_qualifier, side->requests, 0, &placeholder));
	ok(dat_psp_free(placeholder));
	ok(dat_rsp_create(side->ia, free_qualifier, add_ep(side, RC), side->requests,
			  &all[DAT_HANDLE_TYPE_RSP]));
}

static DAT_RETURN reject(DAT_CR_HANDLE cr)
{
	return dat_cr_reject(cr, 0, NULL);
}

static DAT_RETURN (*const frees[TYPES])(DAT_HANDLE) = {
	[DAT_HANDLE_TYPE_CR] = reject,	      [DAT_HANDLE_TYPE_EP] = dat_ep_free,
	[DAT_HANDLE_TYPE_EVD] = dat_evd_free, [DAT_HANDLE_TYPE_LMR] = dat_lmr_free,
	[DAT_HANDLE_TYPE_PSP] = dat_psp_free, [DAT_HANDLE_TYPE_PZ] = dat_pz_free,
	[DAT_HANDLE_TYPE_RMR] = dat_rmr_free, [DAT_HANDLE_TYPE_RSP] = dat_rsp_free,
	[DAT_HANDLE_TYPE_CNO] = dat_cno_free, [DAT_HANDLE_TYPE_SRQ] = dat_srq_free,
};

static void refused_as_ep(DAT_HANDLE h)
{
	struct sockaddr_in self = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	DAT_IB_ADDR_HANDLE ah = { 0 };
	DAT_LMR_TRIPLET local = { 0 };
	DAT_RMR_TRIPLET remote = { 0 };
	DAT_EP_PARAM param = { 0 };
	DAT_COUNT count;

	bad_handle(dat_ep_query(h, DAT_EP_FIELD_ALL, &param));
	bad_handle(dat_ep_modify(h, 0, &param));
	bad_handle(dat_ep_connect(h, (struct sockaddr *)&self, 5000, 1, 0, NULL, 0, 0));
	bad_handle(dat_ep_dup_connect(h, h, 1, 0, NULL, 0));
	bad_handle(dat_ep_disconnect(h, 0));
	bad_handle(dat_ep_reset(h));
	bad_handle(dat_ep_get_status(h, NULL, NULL, NULL));
	bad_handle(dat_ep_recv_query(h, &count, &count));
	bad_handle(dat_ep_set_watermark(h, 1, 1));
	bad_handle(dat_ep_post_send(h, 1, &local, COOKIE(0), 0));
	bad_handle(dat_ep_post_recv(h, 1, &local, COOKIE(0), 0));
	bad_handle(dat_ep_post_rdma_read(h, 1, &local, COOKIE(0), &remote, 0));
	bad_handle(dat_ep_post_rdma_write(h, 1, &local, COOKIE(0), &remote, 0));
	bad_handle(dat_ib_post_rdma_write_immed(h, 1, &local, COOKIE(0), &remote, 0, 0));
	bad_handle(dat_ib_post_fetch_and_add(h, 1, &local, COOKIE(0), &remote, 0));
	bad_handle(dat_ib_post_cmp_and_swap(h, 1, 2, &local, COOKIE(0), &remote, 0));
	bad_handle(dat_ib_post_send_ud(h, 1, &local, &ah, COOKIE(0), 0));
	bad_handle(dat_ib_ud_cm_free(h, COOKIE(1)));
	bad_handle(dat_ib_ud_ah_free(h, &ah));
}

static void refused_as_evd(DAT_HANDLE h)
{
	DAT_EVENT event = { .event_number = DAT_SOFTWARE_EVENT };
	DAT_EVD_PARAM param;
	DAT_COUNT more;

	bad_handle(dat_evd_query(h, DAT_EVD_FIELD_ALL, &param));
	bad_handle(dat_evd_dequeue(h, &event));
	bad_handle(dat_evd_wait(h, 1, 1, &event, &more));
	bad_handle(dat_evd_post_se(h, &event));
	bad_handle(dat_evd_resize(h, 1));
	bad_handle(dat_evd_modify_cno(h, NULL));
	bad_handle(dat_evd_enable(h));
	bad_handle(dat_evd_disable(h));
	bad_handle(dat_evd_set_unwaitable(h));
	bad_handle(dat_evd_clear_unwaitable(h));
}

/* Every call whose first argument is not of type `own` must refuse the handle. */
static void refused_except_as(DAT_HANDLE h, int own)
{
	_Alignas(8) char space[512] = { 0 };
	void *out = space;

	for (int type = 0; type < TYPES; type++) {
		if (frees[type] && type != own)
			bad_handle(frees[type](h));
	}
	bad_handle(dat_pz_create(h, out));
	bad_handle(dat_ia_close(h, DAT_CLOSE_ABRUPT_FLAG));
	if (own != DAT_HANDLE_TYPE_EP)
		refused_as_ep(h);
	if (own != DAT_HANDLE_TYPE_EVD)
		refused_as_evd(h);
#define REFUSED_UNLESS(type, call) (own == DAT_HANDLE_TYPE_##type ? (void)0 : bad_handle(call))
	REFUSED_UNLESS(CR, dat_cr_query(h, DAT_CR_FIELD_ALL, out));
	REFUSED_UNLESS(CR, dat_cr_accept(h, NULL, 0, NULL));
	REFUSED_UNLESS(CR, dat_cr_handoff(h, 1));
	REFUSED_UNLESS(LMR, dat_lmr_query(h, DAT_LMR_FIELD_ALL, out));
	REFUSED_UNLESS(PSP, dat_psp_query(h, DAT_PSP_FIELD_ALL, out));
	REFUSED_UNLESS(RSP, dat_rsp_query(h, DAT_RSP_FIELD_ALL, out));
	REFUSED_UNLESS(PZ, dat_pz_query(h, DAT_PZ_FIELD_ALL, out));
	REFUSED_UNLESS(PZ, dat_rmr_create(h, out));
	REFUSED_UNLESS(RMR, dat_rmr_query(h, DAT_RMR_FIELD_ALL, out));
	REFUSED_UNLESS(RMR, dat_rmr_bind(h, h, out, 0, 0, h, COOKIE(0), 0, out));
	REFUSED_UNLESS(CNO, dat_cno_query(h, DAT_CNO_FIELD_ALL, out));
	REFUSED_UNLESS(CNO, dat_cno_wait(h, 1, out));
	REFUSED_UNLESS(CNO, dat_cno_modify_agent(h, DAT_OS_WAIT_PROXY_AGENT_NULL));
	REFUSED_UNLESS(SRQ, dat_srq_query(h, DAT_SRQ_FIELD_ALL, out));
	REFUSED_UNLESS(SRQ, dat_srq_post_recv(h, 0, NULL, COOKIE(0)));
	REFUSED_UNLESS(SRQ, dat_srq_resize(h, 1));
	REFUSED_UNLESS(SRQ, dat_srq_set_lw(h, 1));
}

static void refused_everywhere(DAT_HANDLE handle)
{
	DAT_HANDLE_TYPE type;
	DAT_CONTEXT context;

	refused_except_as(handle, -1);
	bad_handle(dat_get_handle_type(handle, &type));
	bad_handle(dat_get_consumer_context(handle, &context));
	bad_handle(dat_set_consumer_context(handle, COOKIE(0)));
	bad_handle(dat_ib_print_counters(handle, 0, 0));
}

TEST(a_null_handle_is_refused)
{
	open_side(RC);
	refused_everywhere(DAT_HANDLE_NULL);
}

TEST(a_handle_has_one_type_and_is_refused_once_freed)
{
	struct side *side = open_side(RC);
	DAT_HANDLE all[TYPES] = { 0 };
	DAT_HANDLE_TYPE found;
	DAT_CONTEXT context;

	make_one_of_each(side, all);
	for (int type = 0; type < TYPES; type++) {
		if (!all[type])
			continue;
		note_case("type %d", type);
		refused_except_as(all[type], type);
		ok(dat_get_handle_type(all[type], &found));
		assert_int_equal(found, type);
		ok(dat_set_consumer_context(all[type], COOKIE(type + 7)));
		ok(dat_get_consumer_context(all[type], &context));
		assert_int_equal(context.as_64, type + 7);
		ok(frees[type](all[type]));
		add_ep(side, RC);
		refused_everywhere(all[type]);
	}
}

TEST(an_abrupt_close_frees_everything_and_its_handles_stay_harmless)
{
	struct side *side = open_side(RC);
	DAT_HANDLE all[TYPES] = { 0 };

	make_one_of_each(side, all);
	ok(dat_ia_close(side->ia, DAT_CLOSE_ABRUPT_FLAG));
	bad_handle(dat_ia_close(side->ia, DAT_CLOSE_ABRUPT_FLAG));
	side->ia = NULL;
	for (int type = 0; type < TYPES; type++)
		refused_everywhere(all[type]);
}

TEST(later_arguments_may_be_any_value)
{
	struct pair pair = open_pair(RC);
	struct side *side = pair.a;
	DAT_HANDLE out, wrong[] = { (void *)1,	   (void *)~(uintptr_t)7,
				    &out,	   (char *)side->pz + 8,
				    side->lmr,	   pair.b->pz,
				    pair.b->sends, pair.b->ep };

	dial(pair.b->ep, side, "");

	DAT_CR_HANDLE cr = next_request(side, RC);

	for (size_t i = 0; i < COUNT_OF(wrong); i++) {
		DAT_HANDLE h = wrong[i];

		note_case("value %zu", i);
		bad_handle(dat_ep_create(side->ia, h, NULL, NULL, NULL, NULL, &out));
		bad_handle(dat_ep_create(side->ia, side->pz, h, NULL, NULL, NULL, &out));
		bad_handle(dat_ep_create(side->ia, side->pz, NULL, h, NULL, NULL, &out));
		bad_handle(dat_ep_create(side->ia, side->pz, NULL, NULL, h, NULL, &out));
		bad_handle(dat_ep_create_with_srq(side->ia, side->pz, side->receives, NULL, NULL, h,
						  NULL, &out));
		bad_handle(dat_evd_create(side->ia, 1, h, DAT_EVD_DTO_FLAG, &out));
		bad_handle(dat_evd_modify_cno(side->sends, h));
		bad_handle(dat_psp_create(side->ia, 5000, h, 0, &out));
		bad_handle(dat_rsp_create(side->ia, 5000, h, side->requests, &out));
		bad_handle(dat_srq_create(side->ia, h, &(DAT_SRQ_ATTR){ 1, 1, 0 }, &out));
		bad_handle(dat_cr_accept(cr, h, 0, NULL));
	}
	bad_handle(dat_ep_create(side->ia, side->pz, side->requests, NULL, NULL, NULL, &out));
	ok(dat_cr_accept(cr, side->ep, 0, NULL));
	next_event(side->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

TEST(handles_are_reused_only_after_thousands_of_frees)
{
	struct side *side = open_side(RC);
	DAT_CNO_HANDLE first = NULL, cno;

	for (int i = 0; i < 10000; i++) {
		ok(dat_cno_create(side->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
		assert_true(cno != first || i > 4096);
		first = first ? first : cno;
		ok(dat_cno_free(cno));
	}
}

TEST(what_is_in_use_cannot_be_freed_and_a_graceful_close_waits_for_all)
{
	struct side *side = open_side(RC);
	DAT_EVD_HANDLE evds[] = { side->requests, side->connections, side->sends, side->receives };

	expect_result(dat_evd_free(side->async), DAT_INVALID_STATE);
	expect_result(dat_pz_free(side->pz), DAT_INVALID_STATE);
	for (size_t i = 0; i < COUNT_OF(evds); i++)
		expect_result(dat_evd_free(evds[i]), DAT_INVALID_STATE);
	ok(dat_ep_free(side->ep));
	ok(dat_psp_free(side->psp));
	ok(dat_lmr_free(side->lmr));
	for (size_t i = 0; i < COUNT_OF(evds); i++)
		ok(dat_evd_free(evds[i]));
	expect_result(dat_ia_close(side->ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE);
	ok(dat_pz_free(side->pz));
	assert_int_equal(ia_counter(side, DCNT_IA_EVD_CREATE), COUNT_OF(evds));
	assert_int_equal(ia_counter(side, DCNT_IA_EVD_FREE), COUNT_OF(evds));
	ok(dat_ia_close(side->ia, DAT_CLOSE_GRACEFUL_FLAG));
	side->ia = NULL;
}

TEST(queries_return_what_was_given)
{
	struct side *side = open_side(RC);
	DAT_EVD_PARAM evd;
	DAT_LMR_PARAM lmr;
	DAT_PSP_PARAM psp;
	DAT_PZ_PARAM pz;
	DAT_EP_PARAM ep;

	ok(dat_pz_query(side->pz, DAT_PZ_FIELD_ALL, &pz));
	assert_ptr_equal(pz.ia_handle, side->ia);
	ok(dat_evd_query(side->receives, DAT_EVD_FIELD_ALL, &evd));
	assert_true(evd.evd_qlen == EVENTS && evd.evd_flags == DAT_EVD_DTO_FLAG);
	ok(dat_lmr_query(side->lmr, DAT_LMR_FIELD_ALL, &lmr));
	assert_true(lmr.registered_address == (uintptr_t)side->buffer && lmr.length == BUFFER);
	ok(dat_psp_query(side->psp, DAT_PSP_FIELD_ALL, &psp));
	assert_true(psp.conn_qual == side->qualifier && psp.evd_handle == side->requests);
	ok(dat_ep_query(side->ep, DAT_EP_FIELD_ALL, &ep));
	assert_true(ep.pz_handle == side->pz && ep.ep_attr.max_recv_dtos == DEPTH);
	expect_result(dat_ep_query(side->ep, DAT_EP_FIELD_ALL, NULL), DAT_INVALID_PARAMETER);
}

TEST(the_advertised_limits_are_the_real_ones)
{
	struct side *side = open_side(RC);
	DAT_EP_ATTR attr = attributes(RC);
	DAT_IA_ATTR limits;
	DAT_EP_HANDLE ep;

	ok(dat_ia_query(side->ia, NULL, DAT_IA_FIELD_ALL, &limits, 0, NULL));
	attr.max_request_dtos = limits.max_dto_per_ep;
	attr.max_recv_iov = limits.max_iov_segments_per_dto;
	ok(dat_ep_create(side->ia, side->pz, side->receives, side->sends, NULL, &attr, &ep));
	attr.max_request_dtos++;
	expect_result(
		dat_ep_create(side->ia, side->pz, side->receives, side->sends, NULL, &attr, &ep),
		DAT_INVALID_PARAMETER);
}

TEST(open_query_describes_the_extensions)
{
	DAT_PROVIDER_ATTR provider;
	DAT_IA_HANDLE ia;
	DAT_IA_ATTR attr;
	int offered = 0;

	ok(dat_ib_open_query("verbena", &ia, DAT_IA_FIELD_ALL, &attr, DAT_PROVIDER_FIELD_ALL,
			     &provider));
	assert_int_equal(attr.extension_supported, DAT_EXTENSION_IB);
	assert_int_equal(attr.extension_version, 209);
	assert_int_equal(attr.ia_address_ptr->sa_family, AF_INET);
	for (int i = 0; i < provider.num_provider_specific_attr; i++)
		offered += !strcmp(provider.provider_specific_attr[i].value, "TRUE");
	assert_int_equal(offered, 6);
	ok(dat_ib_close_query(ia));
	bad_handle(dat_ib_close_query(ia));
}
