/* Finding the libc functions that the shim's functions of the same name hide. */
#pragma once

#include <dlfcn.h>

static inline void *vb_next_or(const char *name, void *fallback)
{
	void *found = dlsym(RTLD_NEXT, name);

	if (found)
		return found;
	/* The program's next dlerror() must not report our failure. */
	dlerror();
	return fallback;
}

/*
 * Defines next_NAME(), for a function that every libc has and no allocator calls. The constructor
 * spares later callers the loader's lock; an earlier constructor finds it on first use.
 */
#define VB_DEFINE_NEXT(name)                                       \
	static __typeof__(name) *next_##name(void)                 \
	{                                                          \
		static __typeof__(name) *_Atomic known;            \
                                                                   \
		if (!known)                                        \
			known = vb_next_or(#name, NULL);           \
		return known;                                      \
	}                                                          \
	__attribute__((constructor)) static void find_##name(void) \
	{                                                          \
		next_##name();                                     \
	}
