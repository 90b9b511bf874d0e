/* Starts the checks, and puts them into each new context. */
#include "check/layer.h"

#include <pthread.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/lifecycle.h"
#include "base/quarantine.h"
#include "check/buffers.h"
#include "check/events.h"
#include "check/hazards.h"
#include "check/leaks.h"
#include "check/objects.h"
#include "check/polling.h"
#include "check/posting.h"
#include "check/settings.h"
#include "check/unmaps.h"

atomic_bool vb_checking;

static void start_if_wanted(void)
{
	if (!vb_check_wanted())
		return;
	vb_check_pid = getpid();
	vb_findings_start();
	vb_check_listen();
	vb_buffers_start();
	vb_unmaps_start();
	vb_quarantine_start();
	vb_reasons_enable();
	vb_checking = true;
}

bool vb_check_is_on(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_if_wanted);
	return vb_checking;
}

int vb_check_attach(struct ibv_context *context, struct vb_ops *ops)
{
	if (!vb_check_is_on())
		return 0;
	if (!vb_track_context(context, vb_below(context, VB_LAYER_CHECK)))
		return ENOMEM;
	/* The queries stay as they are, because they ask vb_check_is_usable(). */
	vb_check_install_objects(ops);
	vb_check_install_events(ops);
	vb_check_install_posting(ops);
	vb_check_install_polling(ops);
	return 0;
}

bool vb_check_is_usable(const char *verb, struct ibv_context *context, const void *object)
{
	return !vb_checking || vb_use_inherited(verb, context, object);
}

/* A child must not find a table half changed, nor the lock held by a thread that it lacks. */
static void lock_for_fork(void)
{
	vb_spin_lock(&vb_check_lock);
}

static void unlock_after_fork(void)
{
	vb_spin_unlock(&vb_check_lock);
}

static void start_in_child(void)
{
	if (vb_checking)
		vb_check_pid = getpid();
	unlock_after_fork();
}

static void report_at_exit(void)
{
	if (vb_checking)
		vb_report_leaks(NULL);
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_CHECK_TABLES,
			      &(struct vb_lifecycle_hooks){ .prepare = lock_for_fork,
							    .parent = unlock_after_fork,
							    .child = start_in_child });
	vb_exit_register(VB_ROOM_CHECK, report_at_exit);
}
