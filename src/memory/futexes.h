/*
 * Threads that wait on a process-shared futex. The kernel files such a waiter under the page's
 * file, or under its address if it has none, so once the page has moved no wake-up finds it.
 */
#pragma once

#include "memory/system.h"

/*
 * Whether `test` holds for each address in the range on which a thread waits, or was about to when
 * this was called. False if that cannot be known.
 */
bool vb_futexes_all(struct vb_range range, bool (*test)(uint64_t address, const void *argument),
		    const void *argument);

/* Whether it is certain that no thread does. */
bool vb_futexes_none(struct vb_range range);
