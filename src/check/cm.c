/* Tracks librdmacm's ids and event channels. */
#include "check/cm.h"

#include "check/layer.h"

void vb_check_cm_created(void *object, enum vb_tracked_kind kind)
{
	if (vb_check_is_on())
		vb_track(object, kind, NULL);
}

void vb_check_cm_destroyed(void *object)
{
	struct vb_tracked *tracked = vb_checking ? vb_tracked_find(object) : NULL;

	if (tracked)
		vb_tracked_end(tracked);
}

void vb_check_cm_unacknowledged(void *id, unsigned events)
{
	const struct vb_tracked *tracked = vb_tracked_find(id);
	VB_FINDING(finding);

	vb_find(&finding, VB_ERROR, "unacknowledged-events", vb_tracked_kind_name(VB_TRACKED_CM_ID),
		"events of this rdma_cm id: %u not acknowledged; rdma_destroy_id would wait for "
		"ever",
		events);
	if (tracked)
		vb_finding_relate(&finding, "created", &tracked->created);
	vb_finding_report(&finding);
}
