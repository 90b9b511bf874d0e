/* When this process lacks the means to carry a request, which is no fault of the program's peer. */
#pragma once

#include <stdbool.h>

#include "base/phrase.h"

enum vb_need {
	VB_NEED_QUEUES, /* to map another context's arena */
	VB_NEED_MEMORY, /* to reach a registered region */
	VB_NEED_GUARD,
};

/*
 * Prints what is short and which limit to raise, unless it did so lately. `err` is an errno value.
 * It keeps errno.
 */
VB_COLD void vb_shortage_note(enum vb_need need, int err);

/*
 * Whether this thread has noted a shortage since it last asked, and that shortage has gone on for
 * too long to be a passing one.
 */
bool vb_shortage_persists(void);

/* The latest shortage and its cure. False, with nothing said, if there has been none lately. */
bool vb_say_shortage(struct vb_phrase *phrase);
