/* The registry's entries that name this library. */
#pragma once

#include "dat/calls.h"

/* Never freed, because handles point at it for good. */
struct vb_provider {
	DAT_PROVIDER calls;
	struct vb_provider *next;
	char name[DAT_NAME_MAX_LENGTH];
	/* The first word of the entry's parameters: an interface or an IP address. May be empty. */
	char place[DAT_NAME_MAX_LENGTH];
};

/* Both need the lock, and may return NULL. */
struct vb_provider *vb_provider_named(const char *name);
struct vb_provider *vb_provider_add(const char *name, const DAT_PROVIDER *calls);
