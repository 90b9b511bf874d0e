#include "check/layer.h"

#include <pthread.h>

#include "base/explain.h"
#include "base/quarantine.h"
#include "check/buffers.h"
#include "check/events.h"
#include "check/leaks.h"
#include "check/objects.h"
#include "check/polling.h"
#include "check/posting.h"
#include "check/settings.h"

atomic_bool vb_checking;

static const struct vb_ops *_Atomic first_below;
static struct vb_ops checked_ops;

/* Its holder may be a thread that the child does not have. */
static void free_lock_in_child(void)
{
	vb_spin_unlock(&vb_check_lock);
}

static void start_if_wanted(void)
{
	if (!vb_check_wanted())
		return;
	vb_findings_start();
	vb_buffers_start();
	vb_quarantine_start();
	vb_reasons_enable();
	pthread_atfork(NULL, NULL, free_lock_in_child);
	vb_checking = true;
}

bool vb_check_is_on(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_if_wanted);
	return vb_checking;
}

static void build_layer(void)
{
	/* What stays as it is are the queries, which ask vb_check_is_usable(). */
	checked_ops = *first_below;
	vb_check_install_objects(&checked_ops);
	vb_check_install_events(&checked_ops);
	vb_check_install_posting(&checked_ops);
	vb_check_install_polling(&checked_ops);
}

const struct vb_ops *vb_check_layer(struct vb_context *context, const struct vb_ops *below)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!vb_check_is_on())
		return below;
	first_below = below;
	pthread_once(&once, build_layer);

	struct vb_tracked *tracked = vb_track(&context->verbs.context, VB_TRACKED_CONTEXT, NULL);

	if (!tracked)
		return NULL;
	tracked->below = below;
	return &checked_ops;
}

bool vb_check_is_usable(const char *verb, const void *object)
{
	return !vb_checking || vb_use(verb, object);
}

/* After the destructors of the program and of every library that depends on this one. */
__attribute__((destructor(103))) static void report_at_exit(void)
{
	if (vb_checking)
		vb_report_leaks(NULL);
}
