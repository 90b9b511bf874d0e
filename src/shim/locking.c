/* mlockall(), which must not give storage to the unused parts of the fabric's sparse files. */
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fabric/directory.h"
#include "shim/next.h"

VB_DEFINE_NEXT(mlockall)

/* `line` is from /proc/self/maps. Only vb_map_sparse() has a reason to ask for these rights. */
static bool is_sparse(const char *line)
{
	return strstr(line, " -w-s ") &&
	       (strstr(line, "/" VB_FABRIC_FILE) || strstr(line, "/" VB_ARENA_FILE_PREFIX));
}

static bool has_sparse_mappings(FILE *maps, char **line, size_t *size)
{
	while (getline(line, size, maps) > 0) {
		if (is_sparse(*line))
			return true;
	}
	return false;
}

/* Like mlockall(), this ignores a mapping that cannot be filled. */
static void fill_the_rest(FILE *maps, char **line, size_t *size)
{
	rewind(maps);
	while (getline(line, size, maps) > 0) {
		char *dash;
		uintptr_t start = strtoumax(*line, &dash, 16);
		uintptr_t end = strtoumax(dash + 1, NULL, 16);

		syscall(is_sparse(*line) ? SYS_munlock : SYS_mlock, start, end - start);
	}
}

VB_EXPORT int mlockall(int flags)
{
	int saved_errno = errno;
	bool fills = (flags & MCL_CURRENT) && !(flags & MCL_ONFAULT);
	FILE *maps = fills ? fopen("/proc/self/maps", "rce") : NULL;
	char *line = NULL;
	size_t size = 0;
	bool spares = maps && has_sparse_mappings(maps, &line, &size);
	int result = next_mlockall()(spares ? flags | MCL_ONFAULT : flags);

	if (result) {
		saved_errno = errno;
	} else if (spares) {
		/* Without MCL_CURRENT, this changes only what later mappings get. */
		if (flags & MCL_FUTURE)
			next_mlockall()(MCL_FUTURE);
		fill_the_rest(maps, &line, &size);
	}
	free(line);
	if (maps)
		fclose(maps);
	errno = saved_errno;
	return result;
}
