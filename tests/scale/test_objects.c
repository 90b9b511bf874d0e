/* Very many QPs and MRs, and one very large MR, within the usual limits on a process. */
#include "scale/limits.h"

#include <sys/mman.h>

enum {
	QPS = 10000,
	MRS = 100000,
	PAGE = 4096,
};

#define LARGE_MR (UINT64_C(8) << 30)

static struct endpoint **make_many_endpoints(void)
{
	struct endpoint **endpoints = heap_memory(QPS * sizeof(struct endpoint *));
	uint64_t *words = heap_memory(QPS * sizeof(*words));
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_cq *send_cq = make_cq(pd->context, QPS), *recv_cq = make_cq(pd->context, QPS);

	for (size_t i = 0; i < QPS; i++)
		endpoints[i] = ENDPOINT(.pd = pd, .send_cq = send_cq, .recv_cq = recv_cq,
					.buffer = &words[i], .size = sizeof(words[i]));
	return endpoints;
}

static struct endpoint **connect_many_endpoints(struct peer *peer, bool speaks_first)
{
	struct endpoint **endpoints = make_many_endpoints();
	struct address *own = heap_memory(QPS * sizeof(*own));
	struct address *remote = heap_memory(QPS * sizeof(*remote));

	for (size_t i = 0; i < QPS; i++)
		own[i] = endpoint_address(endpoints[i]);
	if (speaks_first)
		peer_send(peer, own, QPS * sizeof(*own));
	peer_receive(peer, remote, QPS * sizeof(*remote));
	if (!speaks_first)
		peer_send(peer, own, QPS * sizeof(*own));
	for (size_t i = 0; i < QPS; i++)
		connect_to(endpoints[i], remote[i]);
	peer_sync(peer);
	return endpoints;
}

static void send_through_every_qp(struct peer *parent, const void *argument)
{
	struct endpoint **senders = connect_many_endpoints(parent, true);

	(void)argument;
	for (size_t i = 0; i < QPS; i++) {
		fill_pattern(senders[i]->buffer, senders[i]->size, i);
		post_op(senders[i], IBV_WR_SEND, (uint32_t)senders[i]->size);
	}
	peer_sync(parent);
	for (size_t i = 0; i < QPS; i++)
		expect_send(senders[0], IBV_WC_SUCCESS);
	peer_sync(parent);
}

TEST(ten_thousand_qps_wait_for_a_receive_and_then_deliver)
{
	limit_descriptors(USUAL_DESCRIPTORS);

	struct peer *sender = peer_start(send_through_every_qp, NULL);
	struct endpoint **receivers = connect_many_endpoints(sender, false);

	peer_sync(sender);
	for (size_t i = 0; i < QPS; i++)
		post_receive(receivers[i], (uint32_t)receivers[i]->size);
	for (size_t i = 0; i < QPS; i++)
		expect_receive(receivers[0], IBV_WC_SUCCESS);
	for (size_t i = 0; i < QPS; i++)
		expect_pattern(receivers[i]->buffer, receivers[i]->size, i);
	peer_sync(sender);
}

static void expect_most_mappings_free(void)
{
	enum {
		DEFAULT_MAX_MAP_COUNT = 65530
	};

	REQUIRE(count_mappings() < DEFAULT_MAX_MAP_COUNT / 2);
}

enum {
	WRITES_AT_ONCE = 8,
	/* So that no single wait has to outlast all the writes, on a busy machine. */
	WRITES_BETWEEN_SYNCS = 5000
};

/* The parent's regions are at `stride` from one another, and their keys are in shared memory. */
struct regions {
	uint32_t *rkeys;
	size_t count, stride;
	uint64_t start;
};

static void write_to_every_region(struct peer *parent, const void *argument)
{
	const struct regions *regions = argument;
	struct endpoint *writer = ENDPOINT();

	connect_peer(writer, parent);
	for (size_t i = 0; i < regions->count; i++) {
		struct request request = make_request(writer, IBV_WR_RDMA_WRITE, sizeof(uint64_t));

		request.sge.addr += i % WRITES_AT_ONCE * sizeof(uint64_t);
		fill_pattern((void *)(uintptr_t)request.sge.addr, sizeof(uint64_t), i);
		set_target(&request, regions->start + i * regions->stride, regions->rkeys[i]);
		post(writer, request);
		for (int done = 0; (i + 1) % WRITES_AT_ONCE == 0 && done < WRITES_AT_ONCE; done++)
			expect_send(writer, IBV_WC_SUCCESS);
		if ((i + 1) % WRITES_BETWEEN_SYNCS == 0) {
			keep_watchdog_away();
			peer_sync(parent);
		}
	}
	expect_most_mappings_free();
}

static void expect_written(const struct regions *regions)
{
	for (size_t i = 0; i < regions->count; i++)
		expect_pattern((void *)(regions->start + i * regions->stride), sizeof(uint64_t), i);
}

/* Each has a page to itself, and a page between it and the next, so no mappings merge. */
TEST(a_hundred_thousand_mrs_are_each_reached_by_another_process)
{
	const size_t stride = 2 * (size_t)PAGE;
	uint8_t *memory = map_memory(MRS * stride, MAP_PRIVATE);
	struct regions regions = { shared_memory(MRS * sizeof(uint32_t)), MRS, stride,
				   (uintptr_t)memory };

	limit_descriptors(USUAL_DESCRIPTORS);

	struct peer *writer = peer_start(write_to_every_region, &regions);
	struct endpoint *target = ENDPOINT();

	for (size_t i = 0; i < MRS; i++)
		regions.rkeys[i] =
			make_mr(target->pd, memory + i * stride, PAGE, FULL_ACCESS)->rkey;
	expect_most_mappings_free();
	connect_peer(target, writer);
	for (size_t i = 0; i < MRS / WRITES_BETWEEN_SYNCS; i++) {
		keep_watchdog_away();
		peer_sync(writer);
	}
	peer_join(writer);
	expect_written(&regions);
}

TEST(an_mr_of_eight_gibibytes_is_reached_from_end_to_end)
{
	enum {
		PLACES = 1024
	};
	uint8_t *memory = map_memory(LARGE_MR, MAP_PRIVATE | MAP_NORESERVE);
	const size_t stride = LARGE_MR / PLACES;
	/* The last place is the last word. */
	struct regions regions = { shared_memory(PLACES * sizeof(uint32_t)), PLACES, stride,
				   (uintptr_t)memory + stride - sizeof(uint64_t) };
	struct peer *writer = peer_start(write_to_every_region, &regions);

	fill_pattern(memory + LARGE_MR / 2, PAGE, 1);

	struct endpoint *target = ENDPOINT(.buffer = memory, .size = LARGE_MR);

	for (size_t i = 0; i < PLACES; i++)
		regions.rkeys[i] = target->mr->rkey;
	connect_peer(target, writer);
	peer_join(writer);
	release(target->mr);
	expect_written(&regions);
	expect_pattern(memory + LARGE_MR / 2, PAGE, 1);
}
