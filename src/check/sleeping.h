/* Threads that sleep on a completion channel while a CQ holds what no event will announce. */
#pragma once

#include <poll.h>
#include <signal.h>

#include "check/tracked.h"

/* After a CQ has been armed. */
void vb_sleeping_note_arming(struct vb_tracked *cq);

/* Before a CQ is destroyed. */
void vb_sleeping_forget(struct vb_tracked *cq);

/* Before ibv_get_cq_event() reads the channel. Returns 0 or EINTR. */
int vb_sleeping_before_event(const struct ibv_comp_channel *channel);

/* A call that waits for descriptors. */
struct vb_sleep {
	const char *call;
	struct pollfd *fds;
	nfds_t count;
	bool is_epoll;		  /* `fds` is then the one epoll descriptor */
	struct timespec *timeout; /* NULL for none */
	const sigset_t *mask;
};

/* Whether any sleep could be such a mistake now. */
VB_EXPORT bool verbena_sleep_is_suspect(void);

/*
 * May spend the start of the sleep in the caller's place, and takes that off `timeout`. Returns
 * false, with EINTR, if a signal ended it.
 */
VB_EXPORT bool verbena_before_sleep(const struct vb_sleep *sleep);
