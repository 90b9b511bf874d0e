/* Looks functions up in the copy of rdma-core that the program has loaded. */
#include "real/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "base/error.h"

/*
 * RTLD_NEXT would miss a library that a plugin or a Python module has loaded for itself alone.
 * Its soname finds it, wherever it came from, and the handle keeps it loaded.
 */
void *vb_system_find(const char *name)
{
	int saved_errno = errno;
	const char *file = strncmp(name, "rdma_", strlen("rdma_")) ? VB_SYSTEM_VERBS : VB_SYSTEM_CM;
	void *library = vb_system_open(file, RTLD_LAZY);
	void *function = library ? dlsym(library, name) : NULL;

	if (!function)
		vb_log("--real cannot forward %s: %s", name, dlerror());
	errno = saved_errno;
	return function;
}
