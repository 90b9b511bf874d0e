#include "base/fork.h"

#include <pthread.h>

#include "base/cancellation.h"

static struct vb_fork_hooks registered[VB_FORK_ORDERS];

static void prepare(void)
{
	VB_NO_CANCELLATION;

	for (int order = 0; order < VB_FORK_ORDERS; order++) {
		if (registered[order].prepare)
			registered[order].prepare();
	}
}

static void resume_parent(void)
{
	VB_NO_CANCELLATION;

	for (int order = VB_FORK_ORDERS - 1; order >= 0; order--) {
		if (registered[order].parent)
			registered[order].parent();
	}
}

static void resume_child(void)
{
	VB_NO_CANCELLATION;

	for (int order = VB_FORK_ORDERS - 1; order >= 0; order--) {
		if (registered[order].child)
			registered[order].child();
	}
}

void vb_fork_run_leave_hooks(void)
{
	for (int order = 0; order < VB_FORK_ORDERS; order++) {
		if (registered[order].leave)
			registered[order].leave();
	}
}

void vb_fork_register(enum vb_fork_order order, const struct vb_fork_hooks *hooks)
{
	registered[order] = *hooks;
}

/*
 * Installed at load time, before the program's own handlers: ours then prepare last and resume
 * first, so the program's may call verbs.
 */
__attribute__((constructor)) static void install(void)
{
	pthread_atfork(prepare, resume_parent, resume_child);
}
