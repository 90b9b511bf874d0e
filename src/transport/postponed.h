/*
 * Packets, datagrams and CM messages that their sender is done with, but that are still on their
 * way. The service thread delivers them. Those that are left when the process goes are sent then.
 */
#pragma once

#include "base/list.h"

/* It is the start of a block from malloc(), which is freed after the delivery. */
struct vb_postponed {
	bool (*deliver)(struct vb_postponed *postponed); /* false to be tried again soon */
	uint64_t due;
	struct vb_list node;
};

/* Those that are due together keep their order. */
void vb_postpone(struct vb_postponed *postponed);
