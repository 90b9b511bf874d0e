/* The processes of a fabric: who we are, who is alive, and how to get another's attention. */
#pragma once

#include <linux/futex.h>

#include "fabric/directory.h"
#include "fabric/fabric.h"

/* 0 until this process has joined, after it has left, and in a forked child. */
extern _Atomic vb_pid vb_self;

/* Opens the fabric, takes a slot and starts the service thread. Does nothing the second time. */
bool vb_process_join(struct vb_error *error);

/* Ends the service thread and runs the rooms' leave hooks. The fabric stays open. */
void vb_process_leave(void);

static inline struct vb_process *vb_process_get(vb_pid id)
{
	return &vb_fabric->processes[VB_PID_SLOT(id)];
}

/* Of the process that has the slot, or had it last. */
static inline vb_pid vb_process_id(const struct vb_process *process)
{
	return (vb_pid)(atomic_load(&process->life) >> 32);
}

static inline bool vb_process_alive(vb_pid id)
{
	uint64_t life = atomic_load_explicit(&vb_process_get(id)->life, memory_order_acquire);

	/* The kernel clears the thread id when it marks the word. */
	return life >> 32 == id && (life & FUTEX_TID_MASK);
}

/* The name of one of a process's files in the fabric, which are removed after its death. */
void vb_process_file(vb_pid id, const char *suffix, char name[VB_FILE_NAME_MAX]);

/* Frees the slots and files of dead processes. */
void vb_process_reap(void);

enum vb_attention {
	VB_ATTENTION_RETRY = 1,	 /* a queued request may now succeed */
	VB_ATTENTION_QUEUES = 2, /* a peer has failed a QP or CQ, or queued work on a QP */
};

/* Sets bits in the process's `attention` and wakes its service thread. */
void vb_process_alert(vb_pid id, enum vb_attention attention);

static inline void vb_process_wake(vb_pid id)
{
	vb_process_alert(id, VB_ATTENTION_RETRY);
}

/* What the service thread calls after an alert. Set it before joining. */
void vb_process_on_alert(void (*handler)(void));
