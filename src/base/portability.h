/*
 * Calls that Linux refuses, but that released programs may rely on our accepting. Each such rule
 * is one call here: a strict device refuses, any other goes on, and --check hears of both.
 */
#pragma once

#include <linux/capability.h>
#include <stdbool.h>

#include "base/compiler.h"

struct vb_unportable {
	int err;	      /* with which Linux fails the call */
	bool depends_on_host; /* on a limit that another host may set higher */
	const char *reason;
};

/* It runs on the program's thread, inside the call, with no spinlock held. */
typedef void vb_portability_listener(const struct vb_unportable *what);

void vb_portability_set_strict(bool strict);
void vb_portability_listen(vb_portability_listener *listener);

/* Whether breaking a rule has any effect, for rules that are costly to test. */
VB_EXPORT bool verbena_portability_matters(void);

/* A rule has been broken. Returns `err` if the call is to fail, and 0 if it is to go on. */
VB_EXPORT int verbena_unportable(int err, const char *format, ...) VB_PRINTF(2, 3);

/* The same for a limit that depends on the host. */
int vb_unportable_here(int err, const char *format, ...) VB_PRINTF(2, 3);

/* Whether Linux would let this thread do what needs a capability, such as CAP_IPC_LOCK. */
VB_EXPORT bool verbena_is_capable(unsigned capability);
