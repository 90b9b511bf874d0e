/* An importer that is killed while it changes or destroys keys leaves nothing busy. */
#include "extended/importing.h"

enum {
	USUAL_KILLS = 12,
	KEYS = 64,
	LONGEST_LIFE_NS = 60000,
};

/* What the exporter has made. The importer is its forked child, and inherits some of it. */
static struct {
	struct ibv_context *context;
	struct ibv_pd *pds[2];
	struct ibv_dm *dm;
	struct ibv_mr *mrs[KEYS];
	struct ibv_mw *windows[KEYS];
	uint64_t life_ns;
} made;

static void *needed(void *object)
{
	REQUIRE(object);
	return object;
}

static void bind_window(struct endpoint *binder, struct ibv_mw *window, struct ibv_mr *mr)
{
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { mr, (uintptr_t)mr->addr, mr->length,
						   IBV_ACCESS_REMOTE_READ } };

	REQUIRE(!ibv_bind_mw(binder->qp, window, &bind));
	expect_send(binder, IBV_WC_SUCCESS);
}

static struct endpoint *make_binder(void)
{
	struct endpoint *binder =
		ENDPOINT(.pd = made.pds[0], .buffer = made.mrs[0]->addr, .size = PAGE);

	connect_to(binder, endpoint_address(binder));
	release(binder->mr);
	return binder;
}

static void deregister(void)
{
	struct ibv_mr *imported[KEYS];

	for (int i = 0; i < KEYS; i++)
		imported[i] = needed(ibv_import_mr(made.pds[0], made.mrs[i]->handle));
	die_after(made.life_ns);
	for (int i = 0; i < KEYS; i++)
		REQUIRE(!ibv_dereg_mr(imported[i]));
}

/* An MR that came by ibv_import_mr() has no address, and cannot be changed. */
static void change_pds(void)
{
	for (unsigned turn = 1;; turn++) {
		REQUIRE(!ibv_rereg_mr(made.mrs[0], IBV_REREG_MR_CHANGE_PD, made.pds[turn % 2], NULL,
				      0, 0));
		if (turn == 2)
			die_after(made.life_ns);
	}
}

static void bind_windows(void)
{
	struct endpoint *binder = make_binder();

	die_after(made.life_ns);
	for (unsigned turn = 0;; turn++)
		bind_window(binder, made.windows[0], made.mrs[turn % KEYS]);
}

static void deallocate_windows(void)
{
	REQUIRE(!ibv_dealloc_mw(made.windows[0]));
	die_after(made.life_ns);
	for (int i = 1; i < KEYS; i++)
		REQUIRE(!ibv_dealloc_mw(made.windows[i]));
}

static const struct deed {
	const char *name;
	void (*run)(void);
	bool on_device, has_windows;
	bool leaves_a_qp; /* which keeps its PD busy for as long as the context lasts, as on a card
			   */
} deeds[] = {
	{ .name = "deregistering", .run = deregister },
	{ .name = "deregistering_device_memory", .run = deregister, .on_device = true },
	{ .name = "changing_pds", .run = change_pds },
	{ .name = "binding", .run = bind_windows, .has_windows = true, .leaves_a_qp = true },
	{ .name = "deallocating_windows", .run = deallocate_windows, .has_windows = true },
};

static void act_until_killed(struct peer *parent, const void *deed)
{
	((const struct deed *)deed)->run();
	peer_linger(parent);
}

static void make_keys(const struct deed *deed, void *memory)
{
	made.context = open_device(0);
	for (int i = 0; i < 2; i++)
		made.pds[i] = needed(ibv_alloc_pd(made.context));
	made.dm = needed(ibv_alloc_dm(made.context, &(struct ibv_alloc_dm_attr){ .length = PAGE }));
	for (int i = 0; i < KEYS; i++)
		made.mrs[i] =
			needed(deed->on_device ? ibv_reg_dm_mr(made.pds[0], made.dm, 0, PAGE,
							       IBV_ACCESS_ZERO_BASED)
					       : ibv_reg_mr(made.pds[0], memory, PAGE, BINDABLE));
	if (!deed->has_windows)
		return;

	struct endpoint *binder = make_binder();

	for (int i = 0; i < KEYS; i++) {
		made.windows[i] = needed(ibv_alloc_mw(made.pds[0], IBV_MW_TYPE_1));
		bind_window(binder, made.windows[i], made.mrs[i]);
	}
	release(binder->qp);
	release(binder->send_cq);
	release(binder->recv_cq);
	release(binder);
}

static void expect_gone(int error)
{
	if (error && error != ENOENT)
		FAIL("destroying it failed: %s", strerror(error));
}

TEST_EACH(a_killed_importer_leaves_nothing_busy, deeds)
{
	void *memory = map_memory(PAGE, MAP_SHARED);

	for (size_t kill = test_length(USUAL_KILLS); kill--;) {
		note_case("%zu kills from the end", kill);
		keep_watchdog_away();
		make_keys(row, memory);
		made.life_ns = 2000 + random_below(LONGEST_LIFE_NS);

		struct peer *importer = peer_start(act_until_killed, row);

		REQUIRE(readable_within(peer_socket(importer), PATIENCE_MS));
		peer_kill(importer);
		/* What does depend on an object still counts. */
		if (row->run == bind_windows)
			assert_int_equal(ibv_dereg_mr(made.mrs[1]), EBUSY);
		for (int i = 0; row->has_windows && i < KEYS; i++)
			expect_gone(ibv_dealloc_mw(made.windows[i]));
		for (int i = 0; i < KEYS; i++)
			expect_gone(ibv_dereg_mr(made.mrs[i]));
		assert_int_equal(ibv_free_dm(made.dm), 0);
		assert_int_equal(ibv_dealloc_pd(made.pds[1]), 0);
		assert_int_equal(ibv_dealloc_pd(made.pds[0]), row->leaves_a_qp ? EBUSY : 0);
		release(made.context);
	}
}
