/* The one thread that Verbena adds to a process. It blocks all signals and sleeps when idle. */
#pragma once

#include "base/descriptor.h"
#include "base/list.h"

/* Starts the thread and returns what `setup` returned on it. On an error the thread ends. */
int vb_service_start(int (*setup)(void));

/* Returns once the kernel no longer counts the thread. Every watch and timer is forgotten. */
void vb_service_stop(void);

/* Keeps the thread from running any callback until vb_service_resume(). Fails if it is in one. */
bool vb_service_try_pause(void);
void vb_service_resume(void);

/* A forked child starts with no watches and no timers. */
struct vb_watch {
	struct vb_descriptor descriptor;
	void (*ready)(struct vb_watch *watch); /* on the service thread, while it is readable */
};

int vb_service_watch(struct vb_watch *watch);

/* Free the watch only from its own `ready`: anywhere else a call may be under way. */
void vb_service_unwatch(struct vb_watch *watch);

/* Timers cannot be cancelled, so they live as long as the process. */
struct vb_timer {
	void (*fire)(struct vb_timer *timer); /* on the service thread, once */
	uint64_t due;
	struct vb_list node;
};

/* Makes the timer fire no later than `due`, a vb_now() time. */
void vb_timer_arm(struct vb_timer *timer, uint64_t due);
