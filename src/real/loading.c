/*
 * A program that opens rdma-core with dlopen(), as NCCL does, looks its functions up in that
 * handle, and so would pass every layer by. It gets the handle of a front instead: an empty
 * library that needs first ours and then the system's, which is the order in which dlsym() looks.
 */
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "real/system.h"
#include "shim/next.h"

VB_DEFINE_NEXT(dlopen)

void *vb_system_open(const char *file, int flags)
{
	return next_dlopen()(file, flags);
}

static bool is_version_of(const char *file, const char *library)
{
	size_t length = strlen(library);

	return !strncmp(file, library, length) && (!file[length] || file[length] == '.');
}

/* NULL if the file is no part of rdma-core, or cannot be opened. */
VB_APART static void *open_front(const char *file, int flags)
{
	const char *name = file ? basename(file) : "";
	const char *front = is_version_of(name, "libibverbs.so")  ? "libverbena-real-ibverbs.so"
			    : is_version_of(name, "librdmacm.so") ? "libverbena-real-rdmacm.so"
								  : NULL;
	char path[PATH_MAX];
	Dl_info own;

	if (!front || !dladdr((void *)open_front, &own) || !vb_system_open(file, flags))
		return NULL;
	snprintf(path, sizeof(path), "%.*s%s", (int)(basename(own.dli_fname) - own.dli_fname),
		 own.dli_fname, front);
	return vb_system_open(path, flags & ~RTLD_NOLOAD);
}

/*
 * libc searches the RUNPATH of whoever called it, so the last call must be a jump. library.cmake
 * has this file optimized in every build.
 */
VB_EXPORT void *dlopen(const char *file, int flags)
{
	void *front = open_front(file, flags);

	return front ? front : next_dlopen()(file, flags);
}
