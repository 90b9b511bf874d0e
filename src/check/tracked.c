#include "check/tracked.h"

#include <stdlib.h>
#include <unistd.h>

enum {
	BUCKET_BITS = 16
};

struct vb_spinlock vb_check_lock = { .rank = VB_RANK_CHECK };

static struct vb_tracked *_Atomic buckets[1 << BUCKET_BITS];
static struct vb_tracked *_Atomic newest;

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
	};

	return names[kind];
}

static struct vb_tracked *_Atomic *bucket_of(const void *object)
{
	return &buckets[(uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

struct vb_tracked *vb_tracked_find(const void *object)
{
	struct vb_tracked *tracked = *bucket_of(object);

	while (tracked && tracked->object != object)
		tracked = tracked->next_in_bucket;
	return tracked;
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
	pid_t self = getpid();

	if (!tracked)
		return NULL;
	vb_stack_capture(&stack);
	vb_spin_lock(&vb_check_lock);
	tracked->kind = kind;
	tracked->number = kind == VB_TRACKED_MR ? ((struct ibv_mr *)object)->lkey : 0;
	tracked->creator = self;
	tracked->below = context ? context->below : NULL;
	tracked->context = context;
	tracked->completion_events = 0;
	tracked->asynchronous_events = 0;
	tracked->created = stack;
	tracked->is_alive = true;
	if (!known) {
		tracked->object = object;
		tracked->next_in_bucket = *bucket_of(object);
		tracked->older = newest;
		*bucket_of(object) = tracked;
		newest = tracked;
	}
	vb_spin_unlock(&vb_check_lock);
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

struct vb_tracked *vb_use(const char *verb, const void *object)
{
	struct vb_tracked *tracked = vb_tracked_find(object);

	if (vb_likely(tracked && tracked->is_alive))
		return tracked;
	report_use(verb, object, tracked);
	return vb_null(EINVAL);
}
