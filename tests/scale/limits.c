#include "scale/limits.h"

#include <stdio.h>
#include <sys/resource.h>

void limit_descriptors(unsigned most)
{
	struct rlimit descriptors;

	REQUIRE(!getrlimit(RLIMIT_NOFILE, &descriptors));
	descriptors.rlim_cur = most;
	REQUIRE(!setrlimit(RLIMIT_NOFILE, &descriptors));
}

size_t count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	size_t lines = 0;

	REQUIRE(maps);
	for (int character; (character = getc_unlocked(maps)) != EOF;)
		lines += character == '\n';
	(void)fclose(maps);
	return lines;
}
