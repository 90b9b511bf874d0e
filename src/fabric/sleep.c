/* Marks the calling thread as asleep, and as awake again. */
#include "fabric/sleep.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "fabric/guard.h"

void vb_sleep_begin(enum vb_sleep_kind kind, vb_address mailbox)
{
	int saved_errno = errno;
	struct vb_guard *guard = vb_self ? vb_guard_get() : NULL;

	errno = saved_errno;
	if (!guard)
		return;
	guard->sleep.since = vb_now();
	guard->sleep.mailbox = mailbox;
	guard->sleep.thread = gettid();
	guard->sleep.kind = kind;
	atomic_store_explicit(&guard->sleep.process, vb_self, memory_order_release);
}

static void wake(struct vb_guard *guard)
{
	atomic_store(&guard->sleep.process, 0);
}

void vb_sleep_end(void)
{
	vb_guard_visit_own(wake);
}
