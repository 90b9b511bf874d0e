/* What contexts cost a program that limits or locks its address space. Only peers call verbs. */
#include "support/harness.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
	MEBIBYTE = 1 << 20,
	PEERS = 36,
	LARGE_CQ = 1 << 17,
};

/* On top of what is in use, so that a sanitizer's reservations do not count. */
static void allow_address_space(size_t more)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char pages[32];

	REQUIRE(file && fgets(pages, sizeof(pages), file) && !fclose(file));

	rlim_t limit = strtoul(pages, NULL, 10) * (size_t)getpagesize() + more;

	REQUIRE(!setrlimit(RLIMIT_AS, &(struct rlimit){ limit, RLIM_INFINITY }));
}

static void receive_one(struct peer *sender, const void *argument)
{
	struct endpoint *own = ENDPOINT();

	(void)argument;
	connect_peer(own, sender);
	post_receive(own, 8);
	expect_receive(own, IBV_WC_SUCCESS);
	peer_linger(sender);
}

static void send_to_dozens(struct peer *parent, const void *argument)
{
	struct peer *peers[PEERS];

	(void)parent;
	for (int i = 0; i < PEERS; i++)
		peers[i] = peer_start(receive_one, argument);
	allow_address_space((size_t)768 * MEBIBYTE);
	for (int i = 0; i < PEERS; i++) {
		struct endpoint *own = ENDPOINT(.context = open_device(0));

		connect_peer(own, peers[i]);
		post_op(own, IBV_WR_SEND, 8);
		expect_send(own, IBV_WC_SUCCESS);
	}
}

TEST(dozens_of_contexts_and_peers_fit_in_less_than_a_gibibyte)
{
	peer_start(send_to_dozens, NULL);
}

static void grow_between_messages(struct peer *sender, const void *argument)
{
	struct endpoint *own = ENDPOINT();

	(void)argument;
	connect_peer(own, sender);
	for (int entries = 16; entries <= LARGE_CQ; entries *= 2) {
		REQUIRE(!ibv_resize_cq(own->recv_cq, entries));
		for (int i = 0; i < 20; i++) {
			post_receive(own, 8);
			peer_sync(sender);
			expect_receive(own, IBV_WC_SUCCESS);
		}
	}
	peer_linger(sender);
}

static void use_up_descriptors(void)
{
	struct rlimit limit;

	REQUIRE(!getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = 64;
	REQUIRE(!setrlimit(RLIMIT_NOFILE, &limit));
	while (dup(STDERR_FILENO) >= 0)
		;
}

static void send_to_grower(struct peer *parent, const void *argument)
{
	struct peer *grower = peer_start(grow_between_messages, argument);
	struct endpoint *own = ENDPOINT();

	(void)parent;
	connect_peer(own, grower);
	for (int entries = 16; entries <= LARGE_CQ; entries *= 2) {
		for (int i = 0; i < 20; i++) {
			peer_sync(grower);
			post_op(own, IBV_WR_SEND, 8);
			expect_send(own, IBV_WC_SUCCESS);
		}
		if (*(const bool *)argument)
			use_up_descriptors();
	}
}

static const struct {
	const char *name;
	bool is_at_limit;
} senders[] = { { "ordinary", false }, { "at_its_descriptor_limit", true } };

TEST_EACH(a_sender_follows_a_context_that_grows, senders)
{
	peer_start(send_to_grower, &row->is_at_limit);
}

static void outgrow_the_limit(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();
	int most = device_limits(a->context).max_cqe;

	(void)parent;
	(void)argument;
	connect_pair(a, b);
	expect_delivery(a, b);
	allow_address_space((size_t)32 * MEBIBYTE);
	assert_int_equal(ibv_resize_cq(b->recv_cq, most), ENOMEM);
	expect_delivery(a, b);
	REQUIRE(!setrlimit(RLIMIT_AS, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }));
	REQUIRE(!ibv_resize_cq(b->recv_cq, most));
	expect_delivery(a, b);
}

TEST(a_queue_that_does_not_fit_the_limit_is_refused_and_harms_nothing)
{
	peer_start(outgrow_the_limit, NULL);
}

/* Of the fabric's file and the arenas, as far as this process has their pages mapped. */
static size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps", "r");
	char line[512];
	size_t total = 0, mappings = 0;
	bool ours = false;

	REQUIRE(file);
	while (fgets(line, sizeof(line), file)) {
		if (strstr(line, "/vb-fabric") || strstr(line, "/vb-context-")) {
			ours = true;
			mappings++;
		} else if (ours && !strncmp(line, "Rss:", 4)) {
			total += strtoul(line + 4, NULL, 10) << 10;
			ours = false;
		}
	}
	REQUIRE(!fclose(file) && mappings);
	return total;
}

static void lock_everything(void)
{
	REQUIRE(!mlockall(MCL_CURRENT | MCL_FUTURE));
}

static bool is_resident(void *page)
{
	unsigned char state;

	REQUIRE(!mincore(page, 1, &state));
	return state & 1;
}

static void lock_and_use(struct peer *parent, const void *locks_first)
{
	void *earlier = map_memory(MEBIBYTE, MAP_PRIVATE);

	(void)parent;
	if (*(const bool *)locks_first)
		lock_everything();

	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();

	release(make_cq(a->context, LARGE_CQ));
	if (!*(const bool *)locks_first)
		lock_everything();
	connect_pair(a, b);
	expect_delivery(a, b);
	assert_in_range(resident_bytes(), 1, 2 * MEBIBYTE);
	REQUIRE(is_resident(earlier) && is_resident(map_memory(MEBIBYTE, MAP_PRIVATE)));
}

TEST(mlockall_locks_the_programs_memory_and_not_our_unused_space)
{
	static const bool locks_first[] = { false, true };
	void *probe = map_memory((size_t)256 * MEBIBYTE, MAP_PRIVATE);

	/* A sanitizer ignores mlockall(), and an ordinary user may lock too little. */
	if (dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") ||
	    mlock2(probe, (size_t)256 * MEBIBYTE, MLOCK_ONFAULT))
		skip();
	REQUIRE(!munlock(probe, (size_t)256 * MEBIBYTE));
	for (int i = 0; i < 2; i++)
		peer_join(peer_start(lock_and_use, &locks_first[i]));
}
