/*
 * What each room does when the process forks, and when it leaves its fabric. The handlers run in
 * the order in which the rooms take their locks.
 */
#pragma once

/* `prepare` and `leave` run from first to last; `parent` and `child` run from last to first. */
enum vb_fork_order {
	VB_FORK_PROVIDER,
	VB_FORK_PROGRESS,
	VB_FORK_LINK,
	VB_FORK_MANAGEMENT,
	VB_FORK_DESCRIPTORS,
	VB_FORK_PROCESS,
	VB_FORK_SERVICE,
	VB_FORK_ARENA,
	VB_FORK_MAILBOX,
	VB_FORK_GUARD,
	VB_FORK_MEMORY, /* the child gets its private pages before any other hook writes to them */
	VB_FORK_ORDERS
};

/* Any may be NULL. */
struct vb_fork_hooks {
	void (*prepare)(void);
	void (*parent)(void);
	void (*child)(void);
	/*
	 * The last device has closed: let go of every descriptor and mapping, ready to start
	 * afresh. The service thread has ended and no thread is in a verb, but the shim's hooks may
	 * run. The fabric is still mapped.
	 */
	void (*leave)(void);
};

/* Call once for each order, from a constructor. */
void vb_fork_register(enum vb_fork_order order, const struct vb_fork_hooks *hooks);

void vb_fork_run_leave_hooks(void);
