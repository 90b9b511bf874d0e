/*
 * Registers and writes BYTES. Prints the milliseconds of CPU that a fork then takes, in parent and
 * child together, and those of one copy of the bytes to fresh memory.
 */
#include "scale.h"

#include <string.h>

static uint64_t cpu_nanoseconds(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * UINT64_C(1000000000) + used.tv_nsec;
}

static uint64_t time_copy(const char *bytes, size_t length)
{
	char *copy = map_zeros(length, MAP_PRIVATE);
	uint64_t start = cpu_nanoseconds();

	memcpy(copy, bytes, length);

	uint64_t took = cpu_nanoseconds() - start;

	require(!munmap(copy, length), "munmap");
	return took;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		usage("BYTES");
	size_t length = number_between(argv[1], 1, UINT32_MAX);
	char *buffer = map_zeros(length, MAP_PRIVATE);
	int line;

	register_memory(alloc_pd(open_first_device()), buffer, length, WRITABLE);
	memset(buffer, 1, length);
	/* In a virtual machine, the first use of a page also costs a fault in the host. */
	time_copy(buffer, length);
	report("copy", time_copy(buffer, length), 1000000);
	require(!fflush(stdout), "fflush");

	uint64_t start = cpu_nanoseconds();

	if (fork_partner(&line)) {
		tell(line, cpu_nanoseconds());
		return 0;
	}

	uint64_t in_parent = cpu_nanoseconds() - start;

	report("fork", in_parent + hear(line), 1000000);
	await_child();
	return 0;
}
