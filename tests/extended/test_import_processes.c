/* Importing from another process, which may leave or be killed. */
#include "extended/importing.h"
#include "verbs/memory_kinds.h"

#include <stdio.h>
#include <unistd.h>

enum {
	LENGTH = 3 * PAGE,
	SMALL = 64,
};

static const char heir_option[] = "--heir";

static struct ibv_mr *register_pattern(void *memory, size_t length)
{
	fill_pattern(memory, length, 1);
	return make_mr(make_pd(open_device(0)), memory, length, FULL_ACCESS);
}

/* Finds pattern 1 and leaves pattern 2. */
static void use_rkey(struct imported views)
{
	struct endpoint *client = client_of(views.pd);

	assert_int_equal(access_offer(client, IBV_WR_RDMA_READ, views.offer), IBV_WC_SUCCESS);
	expect_pattern(client->buffer, views.mr->length, 1);
	fill_pattern(client->buffer, views.mr->length, 2);
	assert_int_equal(access_offer(client, IBV_WR_RDMA_WRITE, views.offer), IBV_WC_SUCCESS);
	memset(client->buffer, 0, views.mr->length);
	assert_int_equal(access_offer(client, IBV_WR_RDMA_READ, views.offer), IBV_WC_SUCCESS);
	expect_pattern(client->buffer, views.mr->length, 2);
}

static struct ibv_sge whole_region(struct imported views)
{
	return (struct ibv_sge){ views.offer.address, (uint32_t)views.mr->length, views.mr->lkey };
}

static void export_and_check(struct peer *parent, const void *argument)
{
	const struct memory_kind *kind = argument;
	struct ibv_mr *mr = register_pattern(kind->allocate(LENGTH), LENGTH);

	export_to(parent, mr);
	peer_sync(parent);
	expect_pattern(mr->addr, LENGTH, 2);
	peer_linger(parent);
}

/* The exporter cannot free its PD while the test's objects are on it. */
static void finish_with(struct peer *exporter)
{
	peer_sync(exporter);
	assert_int_equal(release_all(), 0);
}

TEST_EACH(an_imported_rkey_reaches_the_exporter, memory_kinds)
{
	struct peer *exporter = peer_start(export_and_check, row);

	use_rkey(import_from(exporter));
	finish_with(exporter);
}

TEST_EACH(an_imported_lkey_reaches_the_exporter, memory_kinds)
{
	struct peer *exporter = peer_start(export_and_check, row);
	struct imported views = import_from(exporter);
	struct endpoint *a = ENDPOINT(.pd = views.pd), *b = partner_of(a);

	post_receive(b, LENGTH);
	assert_int_equal(access_local(a, IBV_WR_SEND, whole_region(views)), IBV_WC_SUCCESS);
	expect_receive(b, IBV_WC_SUCCESS);
	expect_pattern(b->buffer, LENGTH, 1);

	fill_pattern(b->buffer, LENGTH, 3);
	assert_int_equal(access_local(a, IBV_WR_RDMA_READ, whole_region(views)), IBV_WC_SUCCESS);
	memset(b->buffer, 0, LENGTH);
	assert_int_equal(access_local(a, IBV_WR_RDMA_WRITE, whole_region(views)), IBV_WC_SUCCESS);
	expect_pattern(b->buffer, LENGTH, 3);

	fill_pattern(b->buffer, LENGTH, 2);
	post_receive_into(a, whole_region(views));
	post_op(b, IBV_WR_SEND, LENGTH);
	expect_receive(a, IBV_WC_SUCCESS);
	finish_with(exporter);
}

/* A small message may take another way into its buffer than a large one. */
TEST_EACH(a_small_message_lands_in_the_exporter, memory_kinds)
{
	struct peer *exporter = peer_start(export_and_check, row);
	struct imported views = import_from(exporter);
	struct endpoint *a = ENDPOINT(.pd = views.pd), *b = partner_of(a);

	use_rkey(views);
	assert_int_equal(
		access_remote(b, IBV_WR_RDMA_WRITE, views.offer.address, views.mr->rkey, 8),
		IBV_WC_SUCCESS);
	fill_pattern(b->buffer, 8, 2);
	post_receive_into(a, whole_region(views));
	post_op(b, IBV_WR_SEND, 8);
	expect_receive(a, IBV_WC_SUCCESS);
	finish_with(exporter);
}

TEST(an_imported_key_works_while_the_exporter_is_stopped)
{
	struct peer *exporter = peer_start(export_and_check, &memory_kinds[0]);
	struct imported views = import_from(exporter);

	peer_stop(exporter);
	use_rkey(views);
	peer_continue(exporter);
	finish_with(exporter);
}

static void import_and_use(struct peer *parent, const void *argument)
{
	(void)argument;
	use_rkey(import_from(parent));
}

TEST(an_importer_passes_the_context_on)
{
	struct peer *third = peer_start(import_and_use, NULL);
	struct peer *exporter = peer_start(export_and_check, &memory_kinds[1]);
	struct imported views = import_from(exporter);
	struct ibv_mr relayed = *views.mr;

	memcpy(&relayed.addr, &views.offer.address, sizeof(relayed.addr));
	export_to(third, &relayed);
	peer_join(third);
	finish_with(exporter);
}

static void use_after_fork(struct peer *parent, const void *argument)
{
	(void)parent;
	use_rkey(import_here(argument));
}

/* The new program shares nothing with the exporter but the descriptor. */
static void use_after_exec(struct peer *parent, const void *argument)
{
	const struct ibv_mr *mr = argument;
	struct offer offer = offer_of(mr);
	char fd[16];

	(void)parent;
	REQUIRE(snprintf(fd, sizeof(fd), "%d", dup(mr->context->cmd_fd)) > 0);

	int ends[2];

	REQUIRE(pipe(ends) == 0 && write(ends[1], &offer, sizeof(offer)) == sizeof(offer));
	REQUIRE(dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);
	execl("/proc/self/exe", "heir", heir_option, fd, (char *)NULL);
	FAIL("cannot run this program again: %s", strerror(errno));
}

static int run_heir(const char *fd)
{
	struct offer offer;

	REQUIRE(read(STDIN_FILENO, &offer, sizeof(offer)) == sizeof(offer));
	use_rkey(import_offer((int)strtol(fd, NULL, 10), offer));
	return release_all();
}

TEST_EACH(a_forked_child_imports_an_inherited_descriptor, memory_kinds)
{
	struct ibv_mr *mr = register_pattern(row->allocate(LENGTH), LENGTH);

	peer_join(peer_start(use_after_fork, mr));
	expect_pattern(mr->addr, LENGTH, 2);
}

TEST_EACH(a_new_program_imports_an_inherited_descriptor, memory_kinds)
{
	struct ibv_mr *mr = register_pattern(row->allocate(LENGTH), LENGTH);

	peer_join(peer_start(use_after_exec, mr));
	expect_pattern(mr->addr, LENGTH, 2);
}

static void register_on_imported_pd(struct peer *parent, const void *argument)
{
	struct ibv_pd *pd = import_from(parent).pd;
	struct ibv_mr *mr = make_mr(pd, map_memory(LENGTH, MAP_PRIVATE), LENGTH, FULL_ACCESS);
	struct offer offer = offer_of(mr);

	(void)argument;
	fill_pattern(mr->addr, LENGTH, 1);
	peer_send(parent, &offer, sizeof(offer));
	peer_sync(parent);
	expect_pattern(mr->addr, LENGTH, 2);
}

TEST(the_exporter_uses_an_mr_that_the_importer_made)
{
	struct peer *importer = peer_start(register_on_imported_pd, NULL);
	struct ibv_mr *mr = register_pattern(heap_memory(SMALL), SMALL);
	struct imported views = { .pd = mr->pd };

	export_to(importer, mr);
	peer_receive(importer, &views.offer, sizeof(views.offer));
	views.mr = import_mr(mr->pd, views.offer.mr);
	use_rkey(views);
	peer_sync(importer);
}

static void import_and_deregister(struct peer *parent, const void *argument)
{
	struct imported views = import_from(parent);

	(void)argument;
	disown(views.mr);
	assert_int_equal(ibv_dereg_mr(views.mr), 0);
}

TEST_EACH(another_process_deregisters_for_all, memory_kinds)
{
	struct peer *importer = peer_start(import_and_deregister, NULL);
	struct ibv_mr *mr = register_pattern(row->allocate(LENGTH), LENGTH);
	struct endpoint *client = client_of(mr->pd);
	void *memory = mr->addr;

	disown(mr);
	export_to(importer, mr);
	peer_join(importer);
	assert_int_equal(access_offer(client, IBV_WR_RDMA_WRITE, offer_of(mr)),
			 IBV_WC_REM_ACCESS_ERR);
	ibv_unimport_mr(mr);
	expect_pattern(memory, LENGTH, 1);
}

static void import_and_linger(struct peer *parent, const void *argument)
{
	(void)argument;
	import_from(parent);
	peer_sync(parent);
	peer_linger(parent);
}

TEST(a_killed_importer_leaves_the_objects)
{
	struct peer *importer = peer_start(import_and_linger, NULL);
	struct ibv_mr *mr = register_pattern(map_memory(LENGTH, MAP_PRIVATE), LENGTH);

	export_to(importer, mr);
	peer_sync(importer);
	peer_kill(importer);
	use_rkey(import_here(mr));
	expect_pattern(mr->addr, LENGTH, 2);
}

static void export_and_close(struct peer *parent, const void *argument)
{
	struct ibv_mr *mr = register_pattern(map_memory(LENGTH, MAP_PRIVATE), LENGTH);
	struct ibv_context *context = mr->context;
	struct ibv_pd *pd = mr->pd;
	void *memory = mr->addr;

	(void)argument;
	export_to(parent, mr);
	disown(mr);
	disown(pd);
	ibv_unimport_mr(mr);
	ibv_unimport_pd(pd);
	release(context);
	peer_sync(parent);
	peer_sync(parent);
	expect_pattern(memory, LENGTH, 2);
}

TEST(objects_outlive_the_exporters_context)
{
	struct peer *exporter = peer_start(export_and_close, NULL);
	struct imported views = import_from(exporter);

	peer_sync(exporter);
	use_rkey(views);
	peer_sync(exporter);
}

struct death {
	const char *name;
	bool whole_pages;
	bool killed;
};

static const struct death deaths[] = {
	{ "whole pages, killed", true, true },
	{ "whole pages, exited", true, false },
	{ "part of a page, killed", false, true },
	{ "part of a page, exited", false, false },
};

static void export_and_die(struct peer *parent, const void *argument)
{
	const struct death *death = argument;

	/* The machine's pages may be larger than PAGE. */
	size_t page = (size_t)getpagesize(), whole = (LENGTH + page - 1) / page * page;

	export_to(parent, register_pattern(map_memory(whole, MAP_PRIVATE),
					   death->whole_pages ? whole : SMALL));
	peer_linger(parent);
	_exit(EXIT_SUCCESS);
}

static bool pages_can_be_shared(void)
{
	const char *mode = getenv("VERBENA_MEMORY");

	return !mode || strcmp(mode, "copy") != 0;
}

static void expect_unreachable(struct imported views)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct endpoint *a = ENDPOINT(.pd = views.pd), *b = partner_of(a);

	for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
		assert_int_not_equal(
			access_remote(b, opcodes[i], views.offer.address, views.mr->rkey, 8),
			IBV_WC_SUCCESS);
		connect_again(a, b);
	}
	assert_int_not_equal(access_local(a, IBV_WR_RDMA_WRITE, whole_region(views)),
			     IBV_WC_SUCCESS);
}

TEST_EACH(only_shared_pages_outlive_their_exporter, deaths)
{
	struct peer *exporter = peer_start(export_and_die, row);
	struct imported views = import_from(exporter);

	if (row->killed)
		peer_kill(exporter);
	else
		peer_join(exporter);
	if (row->whole_pages && pages_can_be_shared())
		use_rkey(views);
	else
		expect_unreachable(views);

	struct endpoint *a = ENDPOINT(.pd = views.pd);

	expect_delivery(a, partner_of(a));
}

TEST(the_survivor_destroys_what_a_killed_exporter_made)
{
	struct peer *exporter = peer_start(export_and_die, &deaths[0]);
	struct imported views = import_from(exporter);

	peer_kill(exporter);
	disown(views.mr);
	disown(views.pd);
	assert_int_equal(ibv_dereg_mr(views.mr), 0);
	assert_int_equal(ibv_dealloc_pd(views.pd), 0);
}

static void export_device_memory(struct peer *parent, const void *argument)
{
	struct ibv_context *context = open_device(0);
	struct ibv_dm *dm = make_dm(context, SMALL);
	uint8_t bytes[SMALL];

	(void)argument;
	fill_pattern(bytes, SMALL, 1);
	assert_int_equal(ibv_memcpy_to_dm(dm, 0, bytes, SMALL), 0);
	export_to(parent, make_dm_mr(make_pd(context), dm, 0, SMALL));
	peer_tell(parent, dm->handle);
	peer_sync(parent);
	assert_int_equal(ibv_memcpy_from_dm(bytes, dm, 0, SMALL), 0);
	expect_pattern(bytes, SMALL, 3);
	peer_sync(parent);
	peer_linger(parent);
}

TEST(device_memory_is_shared_and_outlives_its_exporter)
{
	struct peer *exporter = peer_start(export_device_memory, NULL);
	struct imported views = import_from(exporter);
	struct ibv_dm *dm = ibv_import_dm(views.context, (uint32_t)peer_hear(exporter));
	uint8_t bytes[SMALL + 1];

	REQUIRE(dm);
	assert_int_equal(ibv_memcpy_from_dm(bytes, dm, 0, SMALL), 0);
	expect_pattern(bytes, SMALL, 1);
	assert_int_not_equal(ibv_memcpy_from_dm(bytes, dm, 0, SMALL + 1), 0);
	fill_pattern(bytes, SMALL, 3);
	assert_int_equal(ibv_memcpy_to_dm(dm, 0, bytes, SMALL), 0);
	peer_sync(exporter);
	peer_sync(exporter);
	peer_kill(exporter);

	fill_pattern(bytes, SMALL, 1);
	assert_int_equal(ibv_memcpy_to_dm(dm, 0, bytes, SMALL), 0);
	ibv_unimport_dm(dm);
	views.offer.address = 0;
	use_rkey(views);
}

int main(int argc, char **argv)
{
	if (argc == 3 && strcmp(argv[1], heir_option) == 0)
		return run_heir(argv[2]);
	return run_suite(argc, argv);
}
