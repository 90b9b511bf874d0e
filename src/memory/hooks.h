/* What the shim calls, so that the program's memory calls keep their meaning. All keep errno. */
#pragma once

#include "base/compiler.h"

typedef int vb_madvise_call(void *address, size_t length, int advice);
typedef void *vb_mremap_call(void *address, size_t old_size, size_t new_size, int flags, ...);

VB_EXPORT void verbena_before_munmap(void *address, size_t length);
VB_EXPORT void verbena_before_mprotect(void *address, size_t length, int protection);
VB_EXPORT void verbena_before_shmdt(const void *address);

/* Around a call that maps something over the range if it succeeds. */
VB_EXPORT void verbena_before_replacing(void *address, size_t length);
VB_EXPORT void verbena_after_replacing(void *address, size_t length);

/* These stand in for the call. They make it through `next`, where other hooks see it. */
VB_EXPORT int verbena_madvise(vb_madvise_call *next, void *address, size_t length, int advice);
VB_EXPORT void *verbena_mremap(vb_mremap_call *next, void *address, size_t old_size,
			       size_t new_size, int flags, void *new_address);
