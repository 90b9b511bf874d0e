/* Requests that a card may run before an earlier READ or atomic has finished. */
#pragma once

#include "check/queues.h"

/* Both are for the request that was staged last, and need only `sends.posting`. */
void vb_fence_check(struct vb_queues *queues, const char *verb, const struct vb_posted *posted);
void vb_fence_check_inline(const struct vb_queues *queues, const char *verb,
			   const struct vb_posted *posted, uintptr_t address, size_t length);
