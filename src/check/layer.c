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

static struct vb_ops checked_ops;

/* These two cannot fail, and need nothing that closing a device frees. */
static const struct vb_ops *below_even_if_closed(const char *verb, struct ibv_context *context)
{
	vb_use(verb, context);
	return vb_tracked_find(context)->below;
}

static void query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	below_even_if_closed("ibv_query_device", context)->query_device(context, attr);
}

static struct timespec read_clock(struct ibv_context *context)
{
	return below_even_if_closed("ibv_query_rt_values_ex", context)->read_clock(context);
}

/* Programs and verbs alike find a table's end by asking beyond it, so refusals go unremarked. */
static int query_port(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr)
{
	const struct vb_tracked *tracked = vb_use("ibv_query_port", context);

	return tracked ? tracked->below->query_port(context, port, attr) : EINVAL;
}

static int query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
		     struct ibv_gid_entry *entry)
{
	const struct vb_tracked *tracked = vb_use("ibv_query_gid", context);

	return tracked ? tracked->below->query_gid(context, port, index, entry) : EINVAL;
}

static int query_pkey(struct ibv_context *context, uint32_t port, int index, __be16 *pkey)
{
	const struct vb_tracked *tracked = vb_use("ibv_query_pkey", context);

	return tracked ? tracked->below->query_pkey(context, port, index, pkey) : EINVAL;
}

/* Its holder may be a thread that the child does not have. */
static void free_lock_in_child(void)
{
	vb_spin_unlock(&vb_check_lock);
}

static void start_if_wanted(void)
{
	if (!vb_check_wanted())
		return;
	checked_ops = (struct vb_ops){ .query_device = query_device,
				       .read_clock = read_clock,
				       .query_port = query_port,
				       .query_gid = query_gid,
				       .query_pkey = query_pkey };
	vb_check_install_objects(&checked_ops);
	vb_check_install_events(&checked_ops);
	vb_check_install_posting(&checked_ops);
	vb_check_install_polling(&checked_ops);
	vb_findings_start();
	vb_buffers_start();
	vb_quarantine_start();
	vb_reasons_enable();
	pthread_atfork(NULL, NULL, free_lock_in_child);
	vb_checking = true;
}

const struct vb_ops *vb_check_layer(struct vb_context *context, const struct vb_ops *below)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_if_wanted);
	if (!vb_checking)
		return below;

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
