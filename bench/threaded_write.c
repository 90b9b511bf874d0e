/*
 * WRITEs between two processes that have several threads and no privilege, as ib_write_lat and
 * ib_write_bw make them. Prints half an 8-byte round trip in microseconds, and MiB/s at 64 KiB.
 */
#include "pinning.h"
#include "scale.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum {
	BLOCK = 64 << 10,
	NOBODY = 65534,
};

struct side {
	struct ibv_qp *qp;
	struct ibv_mr *mr; /* a block to be written to, and one to write from */
	struct target remote;
};

static void *idle(void *unused)
{
	pause();
	return unused;
}

/* Root may use userfaultfd. Afterwards the process is as open to its user as any other. */
static void give_up_root(void)
{
	if (!geteuid())
		require(!setgid(NOBODY) && !setuid(NOBODY) && !prctl(PR_SET_DUMPABLE, 1), "setuid");
}

static struct side open_side(int line)
{
	struct ibv_pd *pd = alloc_pd(open_first_device());
	size_t size = 2 * (size_t)BLOCK;
	struct side side = { .qp = create_small_qp(pd, create_small_cq(pd->context)) };
	pthread_t thread;

	check(pthread_create(&thread, NULL, idle, NULL), "pthread_create");
	side.mr = register_memory(pd, memset(map_zeros(size, MAP_PRIVATE), 0xff, size), size,
				  WRITABLE);
	tell(line, (uintptr_t)side.mr->addr);
	tell(line, side.mr->rkey);
	side.remote.address = hear(line);
	side.remote.rkey = (uint32_t)hear(line);
	connect_across(side.qp, line);
	return side;
}

static void play_ping_pong(const struct side *side, bool serves, uint64_t rounds)
{
	_Atomic uint64_t *arrived = side->mr->addr;
	uint64_t *leaving = (uint64_t *)side->mr->addr + BLOCK / sizeof(uint64_t);

	for (uint64_t round = 0; round < rounds; round++) {
		while (!serves && *arrived != round)
			;
		*leaving = round;
		write_to(side->qp, side->remote, side->mr, leaving, sizeof(*leaving));
		while (serves && *arrived != round)
			;
	}
}

int main(int argc, char **argv)
{
	if (argc != 2)
		usage("ROUNDS");
	uint64_t rounds = number_between(argv[1], 1, UINT32_MAX);
	int line;

	give_up_root();

	bool is_child = fork_partner(&line);

	pin(is_child);

	struct side side = open_side(line);
	uint64_t start = nanoseconds();

	play_ping_pong(&side, !is_child, rounds);
	if (is_child)
		return (int)hear(line);
	report("latency", nanoseconds() - start, 2000 * rounds);

	start = nanoseconds();
	for (uint64_t round = 0; round < rounds; round++)
		write_to(side.qp, side.remote, side.mr, (char *)side.mr->addr + BLOCK, BLOCK);
	report("bandwidth", rounds * 1000000000 / ((1 << 20) / BLOCK), nanoseconds() - start);
	tell(line, 0);
	await_child();
	return 0;
}
