/* Importing contexts, PDs, MRs and device memory, and how long each lasts. */
#include "extended/importing.h"

#include <fcntl.h>
#include <unistd.h>

static struct ibv_mr *make_region(void)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	void *memory = map_memory(PAGE, MAP_PRIVATE);

	fill_pattern(memory, PAGE, 1);
	return make_mr(pd, memory, PAGE, FULL_ACCESS);
}

static void expect_readable(struct endpoint *client, struct offer offer)
{
	memset(client->buffer, 0, PAGE);
	assert_int_equal(access_offer(client, IBV_WR_RDMA_READ, offer), IBV_WC_SUCCESS);
	expect_pattern(client->buffer, PAGE, 1);
}

TEST(imported_objects_have_the_common_fields)
{
	struct ibv_mr *mr = make_region();
	int fd = dup(mr->context->cmd_fd);
	struct imported views = import_offer(fd, offer_of(mr));

	assert_int_equal(views.context->cmd_fd, fd);
	assert_int_equal(views.context->num_comp_vectors, mr->context->num_comp_vectors);
	assert_string_equal(ibv_get_device_name(views.context->device),
			    ibv_get_device_name(mr->context->device));
	assert_int_equal(device_limits(views.context).node_guid,
			 device_limits(mr->context).node_guid);
	assert_ptr_equal(views.pd->context, views.context);
	assert_int_equal(views.pd->handle, mr->pd->handle);
	assert_ptr_equal(views.mr->context, views.context);
	assert_ptr_equal(views.mr->pd, views.pd);
	assert_null(views.mr->addr);
	assert_int_equal(views.mr->length, PAGE);
	assert_int_equal(views.mr->handle, mr->handle);
	assert_int_equal(views.mr->lkey, mr->lkey);
	assert_int_equal(views.mr->rkey, mr->rkey);
}

TEST(an_imported_key_works_only_on_the_shared_pd)
{
	struct imported views = import_here(make_region());

	expect_readable(client_of(views.pd), views.offer);
	assert_int_equal(
		access_offer(client_of(make_pd(views.context)), IBV_WR_RDMA_READ, views.offer),
		IBV_WC_REM_ACCESS_ERR);
}

TEST(an_imported_context_hears_the_events_of_its_own_qps)
{
	struct imported views = import_here(make_region());
	struct endpoint *server = ENDPOINT(.pd = views.pd), *client = partner_of(server);

	assert_int_equal(access_remote(client, IBV_WR_RDMA_WRITE, 8, views.mr->rkey, 8),
			 IBV_WC_REM_ACCESS_ERR);
	assert_ptr_equal(expect_event(views.context, IBV_EVENT_QP_ACCESS_ERR).element.qp,
			 server->qp);
}

TEST(unimporting_leaves_the_originals)
{
	struct ibv_mr *mr = make_region();

	for (int turn = 0; turn < 2; turn++) {
		struct imported views = import_here(mr);

		release(views.mr);
		release(views.pd);
		release(views.context);
		expect_readable(client_of(mr->pd), views.offer);
	}
}

TEST(objects_outlive_the_view_of_the_pd_they_were_made_on)
{
	struct imported views = import_here(make_region());
	struct endpoint *server = ENDPOINT(.pd = views.pd), *client = partner_of(server);
	struct ibv_srq *srq = make_srq(views.pd, 4, 1);
	struct ibv_mw *window = make_window(views.pd, IBV_MW_TYPE_2);
	struct ibv_ah *ah = make_ah(views.pd, local_gid(views.context));

	release(views.pd);
	expect_delivery(server, client);
	expect_delivery(client, server);
	expect_readable(client, views.offer);
	connect_again(client, server);
	expect_delivery(server, client);
	release(ah);
	release(window);
	release(srq);
}

TEST(the_importers_objects_keep_the_pd_busy)
{
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = make_pd(context);
	struct ibv_context *other = own_context(ibv_import_device(dup(context->cmd_fd)));
	struct ibv_pd *view = import_pd(other, pd->handle);
	struct ibv_mr *mr = make_mr(view, heap_memory(64), 64, FULL_ACCESS);

	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	release(view);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	release(mr);
	release(pd);
}

TEST(the_exporters_objects_keep_the_pd_busy)
{
	struct imported views = import_here(make_region());

	assert_int_equal(ibv_dealloc_pd(views.pd), EBUSY);
	expect_readable(client_of(views.pd), views.offer);
}

TEST(the_exporter_destroys_for_all)
{
	struct ibv_mr *mr = make_region();
	struct imported views = import_here(mr);
	struct endpoint *client = client_of(views.pd);

	expect_readable(client, views.offer);
	release(mr);
	assert_int_equal(access_offer(client, IBV_WR_RDMA_READ, views.offer),
			 IBV_WC_REM_ACCESS_ERR);
	expect_failure(ibv_import_mr(views.pd, views.offer.mr));
}

TEST(an_importer_destroys_for_all)
{
	struct ibv_mr *mr = make_region();
	struct ibv_pd *pd = mr->pd;
	struct imported first = import_here(mr), second = import_here(mr);

	disown(mr);
	disown(pd);
	disown(first.mr);
	disown(first.pd);
	assert_int_equal(ibv_dereg_mr(first.mr), 0);
	expect_failure(ibv_import_mr(second.pd, second.offer.mr));
	assert_int_equal(ibv_dealloc_pd(first.pd), 0);
	expect_failure(ibv_import_pd(second.context, second.offer.pd));
	expect_failure(ibv_reg_mr(second.pd, mr->addr, PAGE, FULL_ACCESS));
	expect_pattern(mr->addr, PAGE, 1);
	ibv_unimport_mr(mr);
	ibv_unimport_pd(pd);
}

TEST(a_late_unimport_spares_newer_objects)
{
	struct ibv_mr *mr = make_region();
	struct ibv_context *context = mr->context;
	struct ibv_pd *pd = mr->pd;
	void *memory = mr->addr;
	struct imported views = import_here(mr);

	release(mr);
	release(pd);
	mr = make_mr(make_pd(context), memory, PAGE, FULL_ACCESS);
	release(views.mr);
	release(views.pd);
	expect_readable(client_of(mr->pd), offer_of(mr));
}

TEST(destroying_through_a_stale_view_fails)
{
	struct ibv_mr *mr = make_region();
	struct ibv_pd *pd = mr->pd;
	struct imported views = import_here(mr);

	release(mr);
	assert_int_not_equal(ibv_dereg_mr(views.mr), 0);
	release(pd);
	assert_int_not_equal(ibv_dealloc_pd(views.pd), 0);
}

TEST(closing_an_imported_context_closes_its_descriptor)
{
	struct ibv_context *context = open_device(0);
	int fd = dup(context->cmd_fd);

	release(own_context(ibv_import_device(fd)));
	assert_int_equal(fcntl(fd, F_GETFD), -1);
	assert_int_not_equal(fcntl(context->cmd_fd, F_GETFD), -1);
}

TEST(a_bare_descriptor_keeps_the_objects_alive)
{
	void *memory = map_memory(PAGE, MAP_PRIVATE);
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	int fd = dup(context->cmd_fd);

	REQUIRE(pd);
	fill_pattern(memory, PAGE, 1);

	struct ibv_mr *mr = ibv_reg_mr(pd, memory, PAGE, FULL_ACCESS);

	REQUIRE(mr);

	struct offer offer = offer_of(mr);

	ibv_unimport_mr(mr);
	ibv_unimport_pd(pd);
	release(context);
	/* Opening a device gives the fabric a chance to clear away what nobody holds. */
	release(open_device(0));
	expect_readable(client_of(import_offer(fd, offer).pd), offer);
}

static void expect_not_importable(int fd)
{
	REQUIRE(fd >= 0);
	expect_failure(ibv_import_device(fd));
	/* A failed import leaves the descriptor with the caller. */
	assert_int_equal(close(fd), 0);
}

TEST(a_wrong_descriptor_is_refused)
{
	struct ibv_context *context = open_device(0);
	int large = memfd_create("large", 0), ends[2];

	REQUIRE(pipe(ends) == 0 && ftruncate(large, 1 << 24) == 0);
	expect_not_importable(ends[0]);
	expect_not_importable(ends[1]);
	expect_not_importable(large);
	expect_not_importable(memfd_create("empty", 0));
	expect_not_importable(open("/dev/null", O_RDWR));
	expect_not_importable(open("/", O_RDONLY));
	expect_not_importable(dup(context->async_fd));
	expect_failure(ibv_import_device(-1));
	expect_failure(ibv_import_device(ends[0]));
}

TEST(a_wrong_handle_is_refused)
{
	struct ibv_mr *mr = make_region();
	struct ibv_cq *cq = make_cq(mr->context, 4);
	struct imported views = import_here(mr);

	expect_failure(ibv_import_pd(views.context, mr->handle));
	expect_failure(ibv_import_pd(views.context, cq->handle));
	expect_failure(ibv_import_mr(views.pd, mr->pd->handle));
	expect_failure(ibv_import_dm(views.context, mr->handle));
	expect_failure(ibv_import_pd(open_device(0), mr->pd->handle));
	for (int i = 0; i < 300; i++) {
		uint32_t handle = i ? (uint32_t)random_size(UINT32_MAX) : UINT32_MAX;

		note_case("handle %#x", handle);
		if (handle != views.offer.pd)
			expect_failure(ibv_import_pd(views.context, handle));
		if (handle != views.offer.mr)
			expect_failure(ibv_import_mr(views.pd, handle));
		expect_failure(ibv_import_dm(views.context, handle));
	}
}

TEST(an_importer_frees_device_memory_for_all)
{
	struct ibv_context *context = open_device(0);
	struct ibv_dm *dm = make_dm(context, 64);
	struct ibv_mr *mr = make_dm_mr(make_pd(context), dm, 0, 64);
	struct ibv_context *other = own_context(ibv_import_device(dup(context->cmd_fd)));
	struct ibv_dm *view = ibv_import_dm(other, dm->handle);

	REQUIRE(view);
	assert_ptr_equal(view->context, other);
	assert_int_equal(view->handle, dm->handle);
	assert_int_equal(ibv_free_dm(view), EBUSY);
	release(mr);
	disown(dm);
	assert_int_equal(ibv_free_dm(view), 0);
	expect_failure(ibv_import_dm(other, dm->handle));
	ibv_unimport_dm(dm);
}
