/*
 * Finds the functions of the system's libibverbs and librdmacm, which ours of the same name hide.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "base/compiler.h"

/* The public header hides these exported functions behind macros. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define VB_SYSTEM_VERBS "libibverbs.so.1"
#define VB_SYSTEM_CM "librdmacm.so.1"

/* NULL, once it has said why, if the library or the function is missing. Keeps errno. */
VB_COLD void *vb_system_find(const char *name);

/* For `vb_system(ibv_alloc_pd)(context)`. */
#define vb_system(name)                                 \
	({                                              \
		static __typeof__(name) *_Atomic known; \
                                                        \
		if (!known)                             \
			known = vb_system_find(#name);  \
		atomic_load(&known);                    \
	})

/* libc's dlopen(), which real/loading.c hides. */
void *vb_system_open(const char *file, int flags);
