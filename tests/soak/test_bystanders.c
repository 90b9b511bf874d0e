/* What processes that are stopped now and then may still count on, and may not hold up. */
#include "soak/chores.h"

#include <arpa/inet.h>
#include <stdatomic.h>

enum {
	RIVALS = 3,
	STOPS = 60,
	LARGE = 1 << 20,
};

static struct contest {
	uint16_t port;
	bool reusable;
	_Atomic unsigned listeners, wins;
} * contest;

static void try_to_listen(void)
{
	struct rdma_cm_id *id = bound_id(NULL, contest->port, contest->reusable);

	if (id && !rdma_listen(id, 1)) {
		REQUIRE(++contest->listeners == 1);
		contest->wins++;
		contest->listeners--;
	} else {
		REQUIRE(errno == EADDRINUSE);
	}
	REQUIRE(!id || !rdma_destroy_id(id));
}

static void compete(struct peer *parent, const void *unused)
{
	(void)unused;
	while (!readable_within(peer_socket(parent), 0))
		try_to_listen();
}

static const struct {
	const char *name;
	bool reusable;
} bindings[] = { { "exclusive", false }, { "reusable", true } };

TEST_EACH(a_port_never_has_two_listeners, bindings)
{
	struct peer *rivals[RIVALS];

	contest = shared_memory(sizeof(*contest));
	*contest = (struct contest){ .port = 7471, .reusable = row->reusable };
	for (int i = 0; i < RIVALS; i++)
		rivals[i] = peer_start(compete, NULL);
	WAIT_UNTIL(contest->wins);
	for (int stop = 0; stop < STOPS; stop++) {
		sleep_us(random_below(300));
		peer_stop(rivals[stop % RIVALS]);
		try_to_listen();
		peer_continue(rivals[stop % RIVALS]);
	}
}

static void write_until_refused(struct peer *parent, const void *unused)
{
	struct endpoint *writer = ENDPOINT(.size = LARGE);

	(void)unused;
	connect_peer(writer, parent);
	writer->remote.rkey = (uint32_t)peer_hear(parent);
	memset(writer->buffer, 1, LARGE);
	do
		post_op(writer, IBV_WR_RDMA_WRITE, LARGE);
	while (!next_completion(writer->send_cq).status);
}

static int dispose_window(void *window)
{
	return ibv_dealloc_mw(window);
}

static void bind_window(struct endpoint *binder, struct ibv_mw *window, struct ibv_mr *mr,
			size_t length)
{
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { mr, (uintptr_t)mr->addr, length,
						   IBV_ACCESS_REMOTE_WRITE } };

	REQUIRE(!ibv_bind_mw(binder->qp, window, &bind));
}

TEST(unbinding_a_window_that_a_stopped_peer_is_using_holds_up_only_that_qp)
{
	setenv("VERBENA_QUIET", "1", 0);

	struct peer *writer = peer_start(write_until_refused, NULL);
	struct endpoint *target = ENDPOINT(.size = LARGE), *binder = ENDPOINT(.pd = target->pd);
	struct ibv_mr *mr =
		make_mr(target->pd, target->buffer, LARGE, FULL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = defer(dispose_window, ibv_alloc_mw(target->pd, IBV_MW_TYPE_1));
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();

	connect_pair(a, b);
	connect_to(binder, endpoint_address(binder));
	bind_window(binder, window, mr, LARGE);
	expect_send(binder, IBV_WC_SUCCESS);
	connect_peer(target, writer);
	peer_tell(writer, window->rkey);
	WAIT_UNTIL(((volatile uint8_t *)target->buffer)[LARGE - 1]);
	peer_stop(writer);
	bind_window(binder, window, mr, 0);
	expect_delivery(a, b);
	peer_continue(writer);
	expect_send(binder, IBV_WC_SUCCESS);

	/* No byte lands once the unbinding has completed. */
	memset(target->buffer, 0, LARGE);
	peer_join(writer);
	expect_filled(target->buffer, LARGE, 0);
}
