/* The only fork handlers and destructor of a library, which call the rooms' hooks in order. */
#include "base/lifecycle.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cancellation.h"
#include "base/clock.h"
#include "base/compiler.h"
#include "base/spin.h"

/* A signal handler may call exit() in a thread that is holding up the exit. */
#define EXIT_PATIENCE VB_SECOND

struct vb_room_hooks verbena_rooms[VB_ROOMS];

static pid_t own_pid;
static atomic_bool is_exiting;
static atomic_uint threads_in_gate;
static VB_THREAD_LOCAL unsigned gate_depth;

static void prepare(void)
{
	VB_NO_CANCELLATION;

	for (int room = 0; room < VB_ROOMS; room++) {
		if (verbena_rooms[room].hooks.prepare)
			verbena_rooms[room].hooks.prepare();
	}
}

static void resume_parent(void)
{
	VB_NO_CANCELLATION;

	for (int room = VB_ROOMS - 1; room >= 0; room--) {
		if (verbena_rooms[room].hooks.parent)
			verbena_rooms[room].hooks.parent();
	}
}

static void resume_child(void)
{
	VB_NO_CANCELLATION;

	own_pid = getpid();
	is_exiting = false;
	threads_in_gate = gate_depth > 0;
	for (int room = VB_ROOMS - 1; room >= 0; room--) {
		if (verbena_rooms[room].hooks.child)
			verbena_rooms[room].hooks.child();
	}
}

void vb_run_leave_hooks(void)
{
	for (int room = 0; room < VB_ROOMS; room++) {
		if (verbena_rooms[room].hooks.leave)
			verbena_rooms[room].hooks.leave();
	}
}

/*
 * Installed at load time, before the program's own handlers: ours then prepare last and resume
 * first, so the program's may call verbs.
 */
__attribute__((constructor)) static void install(void)
{
	own_pid = getpid();
	pthread_atfork(prepare, resume_parent, resume_child);
}

bool vb_is_vfork_child(void)
{
	return own_pid != getpid();
}

void vb_exit_gate_enter(void)
{
	unsigned rounds = 0;

	if (gate_depth++)
		return;
	threads_in_gate++;
	if (!is_exiting)
		return;
	threads_in_gate--;
	for (;;)
		vb_back_off(&rounds);
}

void vb_exit_gate_leave(const int *unused VB_UNUSED)
{
	if (!--gate_depth)
		threads_in_gate--;
}

static void run_exit_hooks(int status VB_UNUSED, void *argument VB_UNUSED)
{
	VB_HOLD_UP_EXIT;
	uint64_t deadline = vb_now() + EXIT_PATIENCE;

	is_exiting = true;
	for (unsigned rounds = 0; threads_in_gate > 1 && vb_now() < deadline;)
		vb_back_off(&rounds);
	for (int room = 0; room < VB_ROOMS; room++) {
		if (verbena_rooms[room].exit)
			verbena_rooms[room].exit();
	}
}

/* A handler that is added while destructors run is called after the last of them. */
__attribute__((destructor)) static void await_other_destructors(void)
{
	if (on_exit(run_exit_hooks, NULL))
		run_exit_hooks(0, NULL);
}
