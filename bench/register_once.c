/*
 * Registers a touched buffer of BYTES, has another process write WRITTEN of them, and deregisters
 * it, ROUNDS times. Prints the microseconds of a round.
 */
#include "scale.h"

#include <string.h>

static void write_each_offer(int line, size_t length, size_t rounds)
{
	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_qp *qp = create_small_qp(pd, create_small_cq(pd->context));
	struct ibv_mr *mr =
		register_memory(pd, memset(map_zeros(length, MAP_PRIVATE), 2, length), length, 0);

	connect_across(qp, line);
	for (struct target target = { .address = hear(line) }; rounds--;) {
		target.rkey = (uint32_t)hear(line);
		write_to(qp, target, mr, mr->addr, length);
		tell(line, 0);
	}
}

int main(int argc, char **argv)
{
	if (argc != 4)
		usage("BYTES ROUNDS WRITTEN");
	size_t length = number_between(argv[1], 1, 1 << 30);
	size_t rounds = number_between(argv[2], 1, UINT32_MAX);
	size_t written = number_between(argv[3], 1, length);
	int line;

	if (fork_partner(&line)) {
		write_each_offer(line, written, rounds);
		return 0;
	}

	struct ibv_pd *pd = alloc_pd(open_first_device());
	char *buffer = memset(map_zeros(length, MAP_PRIVATE), 1, length);

	connect_across(create_small_qp(pd, create_small_cq(pd->context)), line);
	tell(line, (uintptr_t)buffer);

	uint64_t start = nanoseconds();

	for (size_t round = 0; round < rounds; round++) {
		struct ibv_mr *mr = register_memory(pd, buffer, length, WRITABLE);

		tell(line, mr->rkey);
		hear(line);
		check(ibv_dereg_mr(mr), "ibv_dereg_mr");
	}
	report("round", nanoseconds() - start, 1000 * rounds);
	await_child();
	return 0;
}
