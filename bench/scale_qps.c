/*
 * Makes COUNT QPs, connects them in pairs, writes through each in turn, and destroys them. Prints
 * the nanoseconds of each step for one QP, and the bytes that one holds while it is idle.
 */
#include "scale.h"

#include <string.h>
#include <sys/stat.h>

/* The process's private pages, and the storage of the context's file. */
static uint64_t bytes_held(const struct ibv_context *context)
{
	FILE *statm = fopen("/proc/self/statm", "r");
	char line[128], *rest;
	struct stat arena;

	require(statm && fgets(line, sizeof(line), statm) && !fclose(statm), "statm");
	require(!fstat(context->cmd_fd, &arena), "fstat");

	uint64_t resident = strtoull(strchr(line, ' '), &rest, 10);

	return (resident - strtoull(rest, NULL, 10)) * getpagesize() + arena.st_blocks * 512;
}

int main(int argc, char **argv)
{
	static uint64_t word;

	if (argc != 3)
		usage("COUNT WRITES");
	size_t writes = number_between(argv[2], 1, UINT32_MAX);
	size_t count = number_between(argv[1], 2, UINT32_MAX) / 2 * 2;
	struct ibv_qp **qps = map_zeros(count * sizeof(struct ibv_qp *), MAP_PRIVATE);
	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_cq *cq = create_small_cq(pd->context);
	struct target target = { (uintptr_t)&word,
				 register_memory(pd, &word, sizeof(word), WRITABLE)->rkey };
	uint64_t held = bytes_held(pd->context), start = nanoseconds();

	for (size_t i = 0; i < count; i++)
		qps[i] = create_small_qp(pd, cq);
	report("create", nanoseconds() - start, count);

	start = nanoseconds();
	for (size_t i = 0; i < count; i++)
		connect_qp(qps[i], qps[i ^ 1]->qp_num);
	report("connect", nanoseconds() - start, count);

	/* Once round every ring first, so that no page fault is timed. */
	for (size_t i = 0; i < count * SMALL_DEPTH; i++)
		write_word(qps[i % count], target);
	report("idle", bytes_held(pd->context) - held, count);
	start = nanoseconds();
	for (size_t i = 0; i < writes; i++)
		write_word(qps[i % count], target);
	report("post", nanoseconds() - start, writes);

	start = nanoseconds();
	for (size_t i = 0; i < count; i++)
		check(ibv_destroy_qp(qps[i]), "ibv_destroy_qp");
	report("destroy", nanoseconds() - start, count);
	return 0;
}
