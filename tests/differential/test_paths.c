/* The same programs observe the same on the fast path, on the full local path and on the wire. */
#include "differential/program.h"

#include <sys/socket.h>
#include <unistd.h>

enum {
	USUAL_PROGRAMS = 100,
	BATCH = 25,
};

struct run {
	void (*body)(struct program *program);
	size_t first, count;
	enum path path;
	struct transcript *transcripts;
};

static bool has_ip_socket(void)
{
	for (int fd = 3; fd < sysconf(_SC_OPEN_MAX) && fd < 1 << 20; fd++) {
		int domain;
		socklen_t size = sizeof(domain);

		if (!getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) &&
		    (domain == AF_INET || domain == AF_INET6))
			return true;
	}
	return false;
}

/* A process chooses its link when it first opens a device, so each path has its own. */
static void run_programs(struct peer *parent, const void *argument)
{
	const struct run *run = argument;

	(void)parent;
	setenv("VERBENA_LINK", run->path == WIRE ? "wire" : "auto", 1);
	for (size_t i = 0; i < run->count; i++) {
		struct program program = { .path = run->path, .transcript = &run->transcripts[i] };

		note_case("program %zu on path %d", run->first + i, run->path);
		random_restart(run->first + i);
		run->body(&program);
		REQUIRE(i || run->path != WIRE || has_ip_socket());
		REQUIRE(!release_all());
	}
}

static void expect_the_same(size_t number, const char *name, const char *text, const char *wire)
{
	int same = 0;

	if (!strcmp(text, wire))
		return;
	for (int i = 0; text[i] == wire[i]; i++)
		same = text[i] == '\n' ? i + 1 : same;
	print_message("%.*s", same, text);
	FAIL("program %zu differs:\n%s: %.*s\nwire: %.*s", number, name,
	     (int)strcspn(text + same, "\n"), text + same, (int)strcspn(wire + same, "\n"),
	     wire + same);
}

static void compare_paths(void (*body)(struct program *program), size_t first, size_t count)
{
	struct run runs[PATHS];

	/* One at a time, or the changes that the others make would keep the fast path from use. */
	for (enum path path = 0; path < PATHS; path++) {
		runs[path] = (struct run){ body, first, count, path,
					   shared_memory(count * sizeof(struct transcript)) };
		peer_join(peer_start(run_programs, &runs[path]));
	}
	for (size_t i = 0; i < count; i++) {
		const char *wire = runs[WIRE].transcripts[i].text;

		REQUIRE(*wire);
		expect_the_same(first + i, "fast", runs[FAST_PATH].transcripts[i].text, wire);
		expect_the_same(first + i, "full", runs[FULL_PATH].transcripts[i].text, wire);
	}
}

TEST(random_programs_observe_the_same_on_every_path)
{
	for (size_t first = 0; first < test_length(USUAL_PROGRAMS); first += BATCH) {
		compare_paths(program_run_at_random, first, BATCH);
		keep_watchdog_away();
	}
}

static void read_with_unequal_mtus(struct program *program)
{
	program_start(program, IBV_QPT_RC, IBV_MTU_1024, false);
	program->b->attr.path_mtu = IBV_MTU_4096;
	program_reconnect(program, IBV_QPS_RTS, 0);
	assert_int_equal(program_request(program, program->a,
					 make_request(program->a, IBV_WR_RDMA_READ, 4096)),
			 IBV_WC_BAD_RESP_ERR);
	expect_state(program->b, IBV_QPS_RTS);
}

static void write_to_a_qp_that_is_connected_elsewhere(struct program *program)
{
	program_start(program, IBV_QPT_RC, IBV_MTU_1024, false);

	struct endpoint *stranger = program_add_stranger(program);

	assert_int_equal(
		program_request(program, stranger, make_request(stranger, IBV_WR_RDMA_WRITE, 64)),
		IBV_WC_RETRY_EXC_ERR);
	assert_memory_equal(program->b->buffer, stranger->buffer, 64);
	/* The stranger has used up the PSN of the true peer's next request. */
	program_request(program, program->a, make_request(program->a, IBV_WR_RDMA_WRITE, 64));
	assert_memory_equal(program->b->buffer, stranger->buffer, 64);
}

static void write_one_psn_behind(struct program *program)
{
	program_start(program, IBV_QPT_RC, IBV_MTU_1024, false);
	program_reconnect(program, IBV_QPS_RTS, 1);
	memset(program->b->buffer, 0, 64);
	assert_int_equal(program_request(program, program->a,
					 make_request(program->a, IBV_WR_RDMA_WRITE, 64)),
			 IBV_WC_SUCCESS);
	expect_filled(program->b->buffer, 64, 0);
}

static const struct {
	const char *name;
	void (*body)(struct program *program);
} misconnections[] = {
	{ "unequal_mtus", read_with_unequal_mtus },
	{ "connected_elsewhere", write_to_a_qp_that_is_connected_elsewhere },
	{ "one_psn_behind", write_one_psn_behind },
};

TEST_EACH(a_misconnected_pair_gets_a_cards_answer_on_every_path, misconnections)
{
	compare_paths(row->body, 0, 1);
}
