/* memmove(), for payloads. */
#pragma once

#include <string.h>

#include "base/compiler.h"

enum {
	VB_SMALLEST_BULK = 4096
};

void vb_copy_bulk(char *to, const char *from, size_t length);

static inline void vb_copy(char *to, const char *from, size_t length)
{
	if (length < VB_SMALLEST_BULK)
		memmove(to, from, length);
	else
		vb_copy_bulk(to, from, length);
}
