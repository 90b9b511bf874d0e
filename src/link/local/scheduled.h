/*
 * The scheduled driver: runs each stage of a request when transport/timetable.h says, with several
 * requests under way at once. Requests are executed, answered and completed in the order posted.
 * Only their steps interleave, and no further than the specification's ordering table allows.
 */
#pragma once

#include "transport/requester.h"

/* As vb_local_run(). It returns false for a QP that waits only for transport/pace.h. */
bool vb_scheduled_run(struct vb_requester *requester, bool wake_me);
