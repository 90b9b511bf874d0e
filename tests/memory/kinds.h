/* The kinds of memory that programs register. */
#pragma once

#include "memory/owner.h"

enum {
	KIND_PAGES = 16,
	KIND_COUNT = 12,
};

struct kind {
	const char *name;
	/* Calls `use` with KIND_PAGES writable, page-aligned pages. */
	void (*lend)(void (*use)(uint8_t *pages));
	bool shareable;
	bool own_mapping; /* the borrower may unmap or remap them */
	bool read_only;	  /* the borrower makes them so */
};

extern const struct kind kinds[KIND_COUNT];
