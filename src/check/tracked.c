/* The table of tracked objects, and the finding for one that is used after its destruction. */
#include "check/tracked.h"

#include <stdlib.h>

enum {
	CACHE_BITS = 12
};

struct vb_spinlock vb_check_lock = VB_SPINLOCK(VB_RANK_CHECK);
pid_t vb_check_pid;

static struct vb_hash_table by_address; /* under vb_check_lock */
static struct vb_tracked *_Atomic newest;

/* Spares most look-ups the lock. It cannot be stale, as a record never leaves its address. */
static struct vb_tracked *_Atomic cache[1 << CACHE_BITS];

const char *vb_tracked_kind_name(enum vb_tracked_kind kind)
{
	static const char *const names[] = {
		[VB_TRACKED_CONTEXT] = "context",
		[VB_TRACKED_PD] = "PD",
		[VB_TRACKED_TD] = "thread domain",
		[VB_TRACKED_XRCD] = "XRC domain",
		[VB_TRACKED_MR] = "MR",
		[VB_TRACKED_MW] = "MW",
		[VB_TRACKED_DM] = "DM",
		[VB_TRACKED_CHANNEL] = "completion channel",
		[VB_TRACKED_CQ] = "CQ",
		[VB_TRACKED_SRQ] = "SRQ",
		[VB_TRACKED_QP] = "QP",
		[VB_TRACKED_AH] = "AH",
		[VB_TRACKED_FLOW] = "flow",
		[VB_TRACKED_WQ] = "WQ",
		[VB_TRACKED_TABLE] = "indirection table",
		[VB_TRACKED_CM_ID] = "rdma_cm id",
		[VB_TRACKED_CM_CHANNEL] = "rdma_cm event channel",
		[VB_TRACKED_UNSEEN] = "object",
	};

	return names[kind];
}

struct vb_tracked *vb_tracked_find(const void *object)
{
	size_t slot = (uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15) >> (64 - CACHE_BITS);
	struct vb_tracked *tracked = cache[slot];

	if (vb_likely(tracked && tracked->object == object))
		return tracked;
	vb_spin_lock(&vb_check_lock);

	struct vb_hash_entry *entry = vb_hash_find(&by_address, (uintptr_t)object);

	vb_spin_unlock(&vb_check_lock);
	if (!entry)
		return NULL;
	tracked = vb_container_of(entry, struct vb_tracked, by_address);
	atomic_store_explicit(&cache[slot], tracked, memory_order_release);
	return tracked;
}

struct vb_tracked *vb_tracked_find_alive(const void *object)
{
	struct vb_tracked *tracked = object ? vb_tracked_find(object) : NULL;

	return tracked && tracked->is_alive ? tracked : NULL;
}

struct vb_tracked *vb_tracked_newest(void)
{
	return newest;
}

struct vb_tracked *vb_track(void *object, enum vb_tracked_kind kind, struct vb_tracked *context)
{
	struct vb_tracked *known = vb_tracked_find(object);
	struct vb_tracked *tracked = known ? known : calloc(1, sizeof(*tracked));
	struct vb_stack stack;

	if (!tracked)
		return NULL;
	vb_stack_capture(&stack);
	vb_spin_lock(&vb_check_lock);
	tracked->kind = kind;
	tracked->number = kind == VB_TRACKED_MR ? ((struct ibv_mr *)object)->lkey : 0;
	tracked->creator = vb_check_pid;
	tracked->told_heir = 0;
	tracked->below = context ? context->below : NULL;
	tracked->context = context;
	tracked->device = context ? ((struct ibv_context *)context->object)->device : NULL;
	tracked->completion_events = 0;
	tracked->asynchronous_events = 0;
	tracked->created = stack;
	tracked->is_alive = true;
	if (!known) {
		tracked->object = object;
		tracked->by_address.key = (uintptr_t)object;
		tracked->older = newest;
		vb_hash_add(&by_address, &tracked->by_address);
		newest = tracked;
	}
	vb_spin_unlock(&vb_check_lock);
	return tracked;
}

struct vb_tracked *vb_track_context(struct ibv_context *context, const struct vb_ops *below)
{
	struct vb_tracked *tracked = vb_track(context, VB_TRACKED_CONTEXT, NULL);

	if (!tracked)
		return NULL;
	if (!tracked->unseen)
		tracked->unseen = malloc(sizeof(*tracked->unseen));
	if (!tracked->unseen) {
		vb_tracked_end(tracked);
		return NULL;
	}
	tracked->below = below;
	*tracked->unseen = (struct vb_tracked){ .kind = VB_TRACKED_UNSEEN,
						.below = below,
						.context = tracked };
	return tracked;
}

void vb_tracked_end(struct vb_tracked *tracked)
{
	vb_stack_capture(&tracked->destroyed);
	tracked->is_alive = false;
}

void vb_find_destroyed(struct vb_finding *finding, const char *verb, const char *how,
		       const struct vb_tracked *tracked)
{
	const char *kind = vb_tracked_kind_name(tracked->kind);

	if (!vb_find(finding, VB_ERROR, "destroyed-object", kind, "%s was given %s destroyed %s",
		     verb, how, kind))
		return;
	vb_finding_relate(finding, "destroyed", &tracked->destroyed);
	vb_finding_relate(finding, "created", &tracked->created);
}

VB_COLD static void report_use(const char *verb, const void *object,
			       const struct vb_tracked *tracked)
{
	VB_FINDING(finding);

	if (tracked)
		vb_find_destroyed(&finding, verb, "a", tracked);
	else
		vb_find(&finding, VB_ERROR, "destroyed-object", "",
			"%s was given %p, which is no object that a verb returned", verb, object);
	vb_finding_report(&finding);
}

/* One mistake makes every later call wrong, so it is reported once for each context. */
VB_COLD static void report_inherited(const char *verb, struct vb_tracked *tracked)
{
	struct vb_tracked *context = tracked->context ? tracked->context : tracked;
	const char *kind = vb_tracked_kind_name(tracked->kind);
	VB_FINDING(finding);

	if (tracked->kind == VB_TRACKED_UNSEEN ||
	    atomic_exchange(&context->told_heir, vb_check_pid) == vb_check_pid)
		return;
	vb_find(&finding, VB_ERROR, "inherited-object", kind,
		"%s was given the %s of process %d, from before a fork; on a card a child lacks "
		"the queues, and the MRs name the parent's memory, so open the device after "
		"forking",
		verb, kind, tracked->creator);
	vb_finding_relate(&finding, "created", &tracked->created);
	vb_finding_report(&finding);
}

static struct vb_tracked *expect_own(const char *verb, struct vb_tracked *tracked)
{
	if (tracked && vb_unlikely(tracked->creator != vb_check_pid))
		report_inherited(verb, tracked);
	return tracked;
}

static struct vb_tracked *expect_alive(const char *verb, const void *object)
{
	struct vb_tracked *tracked = vb_tracked_find(object);

	if (vb_likely(tracked && tracked->is_alive))
		return tracked;
	report_use(verb, object, tracked);
	return vb_null(EINVAL);
}

struct vb_tracked *vb_use_seen(const char *verb, const void *object)
{
	return expect_own(verb, expect_alive(verb, object));
}

struct vb_tracked *vb_use_inherited(const char *verb, struct ibv_context *context,
				    const void *object)
{
	struct vb_tracked *tracked = vb_tracked_find_alive(object);

	if (vb_likely(tracked))
		return tracked;

	const struct vb_tracked *owner = vb_tracked_find_alive(context);

	if (owner && !vb_insight_of(context)->shows_every_object)
		return owner->unseen;
	return expect_alive(verb, object);
}

struct vb_tracked *vb_use(const char *verb, struct ibv_context *context, const void *object)
{
	return expect_own(verb, vb_use_inherited(verb, context, object));
}
