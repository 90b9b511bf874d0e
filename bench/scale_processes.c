/*
 * Starts COUNT processes on one fabric, one after the other. The first connects to all the others
 * and writes to each in turn. Prints the nanoseconds of each step for one process.
 */
#include "scale.h"

struct spoke {
	int line;
	struct ibv_qp *qp;
	struct target target;
};

static void be_a_spoke(int line)
{
	uint64_t start = nanoseconds();
	struct ibv_context *context = open_first_device();

	tell(line, nanoseconds() - start);

	struct ibv_pd *pd = alloc_pd(context);
	struct ibv_mr *mr =
		register_memory(pd, map_zeros(getpagesize(), MAP_PRIVATE), getpagesize(), WRITABLE);

	tell(line, (uintptr_t)mr->addr);
	tell(line, mr->rkey);
	connect_across(create_small_qp(pd, create_small_cq(context)), line);
	hear(line);
	start = nanoseconds();
	require(!ibv_close_device(context), "ibv_close_device");
	tell(line, nanoseconds() - start);
}

static void write_in_turn(struct spoke *spokes, size_t count, size_t writes)
{
	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_cq *cq = create_small_cq(pd->context);
	uint64_t start = nanoseconds();

	/* With the first write, which waits for the way into the other's memory. */
	for (struct spoke *spoke = spokes; spoke < spokes + count; spoke++) {
		spoke->qp = create_small_qp(pd, cq);
		connect_across(spoke->qp, spoke->line);
		write_word(spoke->qp, spoke->target);
	}
	report("connect", nanoseconds() - start, count);

	start = nanoseconds();
	for (size_t i = 0; i < writes; i++)
		write_word(spokes[i % count].qp, spokes[i % count].target);
	report("post", nanoseconds() - start, writes);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		usage("COUNT WRITES");
	size_t writes = number_between(argv[2], 1, UINT32_MAX);
	size_t count = number_between(argv[1], 2, UINT16_MAX) - 1;
	struct spoke *spokes = map_zeros(count * sizeof(*spokes), MAP_PRIVATE);
	uint64_t opening = 0, closing = 0;

	for (struct spoke *spoke = spokes; spoke < spokes + count; spoke++) {
		if (fork_partner(&spoke->line)) {
			for (const struct spoke *earlier = spokes; earlier < spoke; earlier++)
				close(earlier->line);
			be_a_spoke(spoke->line);
			return 0;
		}
		opening += hear(spoke->line);
		spoke->target.address = hear(spoke->line);
		spoke->target.rkey = (uint32_t)hear(spoke->line);
	}
	write_in_turn(spokes, count, writes);
	report("open", opening, count);
	for (const struct spoke *spoke = spokes; spoke < spokes + count; spoke++) {
		tell(spoke->line, 0);
		closing += hear(spoke->line);
		await_child();
	}
	report("close", closing, count);
	return 0;
}
