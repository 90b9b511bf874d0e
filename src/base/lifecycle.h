/*
 * What each room does when the process forks, leaves its fabric or exits. The handlers run in
 * the order in which the rooms take their locks.
 */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

/* `parent` and `child` run from last to first, and the other hooks from first to last. */
enum vb_room {
	VB_ROOM_DAT,
	VB_ROOM_RSOCKETS,
	VB_ROOM_MEMBERSHIP,
	VB_ROOM_CM,
	VB_ROOM_CHECK,
	VB_ROOM_FAULT,
	VB_ROOM_PACE,
	VB_ROOM_PROVIDER,
	VB_ROOM_PROGRESS,
	VB_ROOM_POSTPONED,
	VB_ROOM_LINK,
	VB_ROOM_MANAGEMENT,
	VB_ROOM_FOLLOWING,
	VB_ROOM_CHECK_TABLES,
	VB_ROOM_DEVTOOLS,
	VB_ROOM_TRACE_BATCHES,
	VB_ROOM_DESCRIPTORS,
	VB_ROOM_TRAFFIC,
	VB_ROOM_TRACE,
	VB_ROOM_PROCESS,
	VB_ROOM_SERVICE,
	VB_ROOM_ARENA,
	VB_ROOM_MAILBOX,
	VB_ROOM_GUARD,
	VB_ROOM_MEMORY, /* the child gets its private pages before any other hook writes to them */
	VB_ROOMS
};

/* Any may be NULL. */
struct vb_lifecycle_hooks {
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

struct vb_room_hooks {
	struct vb_lifecycle_hooks hooks;
	void (*exit)(void);
};

extern VB_SHARED struct vb_room_hooks verbena_rooms[VB_ROOMS];

/* Call once for each room, from a constructor. */
static inline void vb_lifecycle_register(enum vb_room room, const struct vb_lifecycle_hooks *hooks)
{
	verbena_rooms[room].hooks = *hooks;
}

void vb_run_leave_hooks(void);

/* Whether this process was made without our fork handlers, and so may share its parent's memory. */
bool vb_is_vfork_child(void);

/*
 * Has `hook` called once the program's exit handlers and all destructors have run, which may still
 * use the verbs. Other threads may be running even then. Call it from a constructor.
 */
static inline void vb_exit_register(enum vb_room room, void (*hook)(void))
{
	verbena_rooms[room].exit = hook;
}

void vb_exit_gate_enter(void);
void vb_exit_gate_leave(const int *unused);

/*
 * For a block that makes files in the fabric, which the exit hooks remove. They wait for the block.
 * A thread that comes after they have begun sleeps until the process is gone, instead of failing.
 */
#define VB_HOLD_UP_EXIT                                                               \
	const int vb_exit_gate __attribute__((cleanup(vb_exit_gate_leave), unused)) = \
		(vb_exit_gate_enter(), 0)
