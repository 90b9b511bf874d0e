/* Kinds of memory that another process has to reach in different ways. */
#pragma once

#include "support/harness.h"

#include <sys/mman.h>

struct memory_kind {
	const char *name;
	void *(*allocate)(size_t length);
};

static inline void *private_pages(size_t length)
{
	return map_memory(length, MAP_PRIVATE);
}

static const struct memory_kind memory_kinds[] = {
	{ "heap", heap_memory },
	{ "private mapping", private_pages },
	{ "shared mapping", shared_memory },
};
