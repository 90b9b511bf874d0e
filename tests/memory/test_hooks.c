/* Living beside the memory hooks of UCX and libfabric. */
#include "support/harness.h"

#include <dlfcn.h>

static const struct {
	const char *name;
} calls[] = { { "mmap" }, { "munmap" }, { "mremap" }, { "madvise" }, { "shmdt" } };

/*
 * They patch the code that dlsym() finds, which must be behind the shim and in the path of free().
 */
TEST_EACH(a_lookup_passes_the_shim_by, calls)
{
	Dl_info found;

	REQUIRE(dladdr(dlsym(RTLD_DEFAULT, row->name), &found));
	assert_null(strstr(found.dli_fname, "verbena-shim"));
}
