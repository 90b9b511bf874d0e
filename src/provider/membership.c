/* Keeps the process in its fabric for as long as something needs it there. */
#include "provider/membership.h"

#include <errno.h>
#include <string.h>

#include "base/cancellation.h"
#include "base/clock.h"
#include "base/faults.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "base/thread.h"
#include "fabric/notices.h"
#include "fabric/service.h"
#include "link/link.h"
#include "memory/region.h"
#include "provider/context.h"
#include "provider/data/progress.h"

#define LOOK_AT_IMPORTERS_EVERY (200 * VB_MILLISECOND)

/* Over joining and leaving, and over raising `holds` from 0. */
static struct vb_mutex membership_mutex = VB_MUTEX(VB_RANK_MEMBERSHIP);
static atomic_uint holds;
static atomic_bool is_attached;

static void lock_membership(void)
{
	vb_mutex_lock(&membership_mutex);
}

static void unlock_membership(void)
{
	vb_mutex_unlock(&membership_mutex);
}

void vb_membership_hold(void)
{
	unsigned seen = holds;

	while (seen && !atomic_compare_exchange_weak(&holds, &seen, seen + 1))
		;
	if (seen)
		return;
	lock_membership();
	holds++;
	unlock_membership();
}

static void *leave_later(void *unused VB_UNUSED)
{
	vb_membership_hold();
	vb_membership_release();
	return NULL;
}

/* The service thread cannot wait for its own end, so another thread does the leaving. */
static void look_at_importers(struct vb_timer *timer)
{
	pthread_t thread;

	if (holds)
		return;
	if (!vb_memory_has_regions() && !vb_thread_start(&thread, leave_later, NULL))
		pthread_detach(thread);
	else
		vb_timer_arm(timer, vb_now() + LOOK_AT_IMPORTERS_EVERY);
}

static void leave(void)
{
	static struct vb_timer importers_timer = { .fire = look_at_importers };

	/* A context lives on in its importers, and they reach its regions through this process. */
	if (vb_self && vb_memory_has_regions()) {
		vb_timer_arm(&importers_timer, vb_now() + LOOK_AT_IMPORTERS_EVERY);
		return;
	}
	is_attached = false;

	bool any_context = vb_contexts_park();

	vb_process_leave();
	if (any_context)
		return;
	vb_arenas_unmap_all();
	vb_fabric_close();
}

void vb_membership_release(void)
{
	if (--holds)
		return;

	VB_NO_CANCELLATION;
	VB_HOLD_UP_EXIT;
	int saved_errno = errno;

	lock_membership();
	if (!holds)
		leave();
	unlock_membership();
	errno = saved_errno;
}

static bool attach(struct vb_error *error)
{
	/* A forked child whose copies were closed where the shim could not see it starts afresh. */
	if (!vb_self && vb_fabric && !vb_fabric_is_intact()) {
		vb_contexts_disown();
		vb_arenas_unmap_all();
		vb_fabric_close();
	}
	if (!vb_process_join(error))
		return false;

	int err = vb_memory_attach();

	if (err)
		return vb_fail(error, err, "cannot share memory in fabric %s: %s",
			       vb_settings()->fabric, strerror(err));
	if (!vb_interface_init(error) || !vb_link_attach(vb_progress_answered, error))
		return false;
	/* Opening a context takes up the faults that were sent meanwhile; waking one must too. */
	if (vb_contexts_unpark())
		vb_process_alert(vb_self, (enum vb_attention)VB_ATTENTION_NOTICE);
	return true;
}

bool vb_attach_process(void)
{
	if (vb_likely(is_attached))
		return true;

	VB_NO_CANCELLATION;
	VB_HOLD_UP_EXIT;
	struct vb_error error;

	lock_membership();

	bool attached = is_attached || attach(&error);

	is_attached = attached;
	unlock_membership();
	if (attached)
		return true;
	vb_log("%s", error.text);
	errno = error.code;
	return false;
}

static void forget_parent(void)
{
	is_attached = false;
	unlock_membership();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_MEMBERSHIP,
			      &(struct vb_lifecycle_hooks){ lock_membership, unlock_membership,
							    forget_parent, NULL });
}
