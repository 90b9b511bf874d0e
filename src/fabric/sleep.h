/* Notes in a thread's guard which event it sleeps for, so that `verbena status` can say. */
#pragma once

#include "fabric/mailbox.h"

enum vb_sleep_kind {
	VB_SLEEP_CQ_EVENT,
	VB_SLEEP_ASYNC_EVENT,
	VB_SLEEP_CM_EVENT,
	VB_SLEEP_KINDS
};

/* `mailbox` is the one that the thread reads, or 0. The process must not be leaving its fabric. */
void vb_sleep_begin(enum vb_sleep_kind kind, vb_address mailbox);

/* The process may have left its fabric by now. */
void vb_sleep_end(void);
