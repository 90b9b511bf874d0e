/*
 * For `verbena cluster --each`: every node connects a QP to every other, and writes to it. They
 * meet in FILE, which must not exist yet. The first prints the nanoseconds for one connection.
 */
#include "scale.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>

enum {
	MOST_NODES = 1000
};

static struct meeting {
	_Atomic unsigned arrivals;
	struct {
		union ibv_gid gid;
		struct target target;
		uint32_t qp_for[MOST_NODES];
	} nodes[MOST_NODES];
} * meeting;

static unsigned rank, size;

static unsigned number_in(const char *variable)
{
	const char *value = getenv(variable);

	require(value, variable);
	return (unsigned)strtoul(value, NULL, 10);
}

static void meet_in(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT, 0600);

	require(fd >= 0 && !ftruncate(fd, sizeof(*meeting)), path);
	meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(meeting != MAP_FAILED, "mmap");
	close(fd);
}

/* It sleeps, because there are far more nodes than CPUs. */
static void wait_for_all(void)
{
	static unsigned rounds;
	unsigned wanted = ++rounds * size;

	if (++meeting->arrivals == wanted)
		syscall(SYS_futex, &meeting->arrivals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
	for (unsigned seen; (seen = meeting->arrivals) < wanted;)
		syscall(SYS_futex, &meeting->arrivals, FUTEX_WAIT, seen, NULL, NULL, 0);
}

int main(int argc, char **argv)
{
	static struct ibv_qp *qps[MOST_NODES];

	require(argc == 2, "usage: scale_nodes FILE");
	rank = number_in("VERBENA_RANK");
	size = number_in("VERBENA_SIZE");
	meet_in(argv[1]);

	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_cq *cq = create_small_cq(pd->context);
	uint32_t *heard = map_zeros(MOST_NODES * sizeof(*heard), MAP_PRIVATE), greeting = rank + 1;
	struct ibv_mr *mr = register_memory(pd, heard, MOST_NODES * sizeof(*heard), WRITABLE);

	require(!ibv_query_gid(pd->context, PORT, GID_INDEX, &meeting->nodes[rank].gid), "GID");
	meeting->nodes[rank].target = (struct target){ (uintptr_t)heard, mr->rkey };
	wait_for_all();

	uint64_t start = nanoseconds();

	for (unsigned peer = 0; peer < size; peer++) {
		qps[peer] = create_small_qp(pd, cq);
		meeting->nodes[rank].qp_for[peer] = qps[peer]->qp_num;
	}
	wait_for_all();
	for (unsigned peer = 0; peer < size; peer++)
		connect_qp_to(qps[peer], meeting->nodes[peer].gid,
			      meeting->nodes[peer].qp_for[rank]);
	wait_for_all();
	for (unsigned step = 0; step < size; step++) {
		unsigned peer = (rank + step) % size;
		struct target target = meeting->nodes[peer].target;

		target.address += rank * sizeof(greeting);
		write_to(qps[peer], target, NULL, &greeting, sizeof(greeting));
	}
	wait_for_all();
	for (unsigned peer = 0; peer < size; peer++)
		require(heard[peer] == peer + 1, "a peer's write");
	if (!rank)
		report("connection", nanoseconds() - start, (uint64_t)size * size);
	return 0;
}
