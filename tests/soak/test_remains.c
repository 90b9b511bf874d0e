/* Particular moments of death, which the soak reaches too seldom to guard them. */
#include "support/harness.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
	ROUNDS = 20,
	PAGE = 4096,
	LONG_WRITE = 4 << 20,
	POISON = 0xdb,
};

static void write_for_ever(struct peer *parent, const void *argument)
{
	struct endpoint *writer = ENDPOINT(.size = LONG_WRITE);

	(void)argument;
	connect_peer(writer, parent);
	post_op(writer, IBV_WR_RDMA_WRITE, LONG_WRITE);
	expect_send(writer, IBV_WC_SUCCESS);
	peer_sync(parent);
	for (;;) {
		post_op(writer, IBV_WR_RDMA_WRITE, LONG_WRITE);
		next_completion(writer->send_cq);
	}
}

/* The kernel finishes a copy that it has begun, even after it has told others of the death. */
TEST(no_byte_of_a_dying_writer_lands_after_deregistration)
{
	uint8_t *memory = map_memory(LONG_WRITE, MAP_SHARED);
	struct ibv_pd *pd = make_pd(open_device(0));

	for (int round = 0; round < ROUNDS; round++) {
		struct peer *writer = peer_start(write_for_ever, NULL);
		struct endpoint *target = ENDPOINT(.pd = pd, .buffer = memory, .size = LONG_WRITE);

		connect_peer(target, writer);
		peer_sync(writer);
		sleep_us(random_below(1000));
		REQUIRE(!kill(peer_pid(writer), SIGKILL));
		release(target->mr);
		for (size_t at = 0; at < LONG_WRITE; at += PAGE)
			memory[at] = POISON;
		peer_kill(writer);
		for (size_t at = 0; at < LONG_WRITE; at += PAGE)
			REQUIRE(memory[at] == POISON);
	}
}

static void import_for_ever(struct peer *parent, const void *argument)
{
	const struct ibv_mr *exported = argument;
	struct ibv_context *context =
		own_context(ibv_import_device(dup(exported->context->cmd_fd)));

	for (bool is_first = true;; is_first = false) {
		struct ibv_pd *pd = ibv_import_pd(context, exported->pd->handle);

		ibv_unimport_mr(ibv_import_mr(pd, exported->handle));
		ibv_unimport_pd(pd);
		if (is_first)
			peer_sync(parent);
	}
}

TEST(an_importer_that_is_killed_leaves_nothing_busy)
{
	struct ibv_context *context = open_device(0);

	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_pd *pd = make_pd(context);
		struct ibv_mr *mr = make_mr(pd, map_memory(PAGE, MAP_PRIVATE), PAGE, FULL_ACCESS);
		struct peer *importer = peer_start(import_for_ever, mr);

		peer_sync(importer);
		sleep_us(random_below(200));
		peer_kill(importer);
		release(mr);
		release(pd);
	}
}

/* Its MR's record lies beyond the end of a new context's file. */
static void export_from_a_large_context(struct peer *parent, const void *argument)
{
	struct ibv_pd *pd = make_pd(open_device(0));

	(void)argument;
	make_cq(pd->context, 4096);

	struct ibv_mr *mr = make_mr(pd, map_memory(PAGE, MAP_PRIVATE), PAGE, FULL_ACCESS);
	const uint32_t handles[] = { pd->handle, mr->handle };

	send_with_descriptor(peer_socket(parent), handles, sizeof(handles), pd->context->cmd_fd);
	peer_sync(parent);
	assert_int_equal(release_all(), 0);
	peer_sync(parent);
	peer_linger(parent);
}

TEST(an_import_is_forgotten_with_its_context)
{
	struct peer *exporter = peer_start(export_from_a_large_context, NULL);
	uint32_t handles[2];
	int fd = receive_with_descriptor(peer_socket(exporter), handles, sizeof(handles));
	struct ibv_context *context = own_context(ibv_import_device(fd));
	struct ibv_pd *pd = ibv_import_pd(context, handles[0]);

	ibv_unimport_mr(ibv_import_mr(pd, handles[1]));
	ibv_unimport_pd(pd);
	release(context);
	peer_sync(exporter);
	peer_sync(exporter);

	struct endpoint *successor = ENDPOINT();

	peer_kill(exporter);
	release(successor->qp);
	release(open_device(0));
}
