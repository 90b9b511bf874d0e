/* Attaches UD QPs to multicast groups, and detaches them. */
#include "provider/control/multicast.h"

#include <stdlib.h>

#include "base/explain.h"
#include "fabric/topics.h"
#include "link/link.h"
#include "provider/device/limits.h"
#include "transport/grh.h"
#include "transport/multicast.h"

struct membership {
	struct vb_list node;
	struct vb_handle handle;
	union ibv_gid group;
};

static struct membership *find(struct vb_soft_qp *qp, const union ibv_gid *group)
{
	vb_list_for_each(node, &qp->memberships) {
		struct membership *membership = vb_container_of(node, struct membership, node);

		if (!memcmp(membership->group.raw, group->raw, sizeof(group->raw)))
			return membership;
	}
	return NULL;
}

static int join(struct vb_soft_qp *qp, const union ibv_gid *group)
{
	struct membership *membership = malloc(sizeof(*membership));
	struct vb_membership_record *record =
		membership
			? vb_object_create(&qp->proxy.context->allocator, VB_KIND_MEMBERSHIP,
					   sizeof(*record), vb_limits.objects[VB_KIND_MEMBERSHIP])
			: NULL;

	if (record && !vb_topic_set(record->object.number, vb_group_topic(group->raw))) {
		vb_object_free(&qp->proxy.context->allocator, &record->object);
		record = NULL;
	}
	if (!record) {
		free(membership);
		return ENOMEM;
	}
	record->group = membership->group = *group;
	record->qpn = qp->proxy.handle.number;
	membership->handle = vb_handle_of(&record->object);
	vb_list_append(&qp->memberships, &membership->node);
	vb_object_publish(&record->object);
	return 0;
}

/* The membership is already off the list. */
static void leave(struct vb_soft_qp *qp, struct membership *membership)
{
	const struct vb_allocator *allocator = &qp->proxy.context->allocator;
	struct vb_object *record;

	if (!vb_proxy_is_inherited(&qp->proxy) &&
	    !vb_object_retire(allocator->arena, membership->handle, &record))
		vb_object_free(allocator, record);
	vb_link_leave_group(membership->group.raw);
	free(membership);
}

static int leave_group(struct vb_soft_qp *qp, const union ibv_gid *group)
{
	struct membership *membership = find(qp, group);

	if (!membership)
		return vb_refuse(EINVAL, "the QP is not attached to that group");
	vb_list_remove(&membership->node);
	leave(qp, membership);
	return 0;
}

int vb_attach_mcast(struct ibv_qp *verbs, const union ibv_gid *gid)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);

	if (verbs->qp_type != IBV_QPT_UD || !vb_gid_is_multicast(gid->raw))
		return vb_refuse(EINVAL, "it takes a UD QP and a multicast GID");
	pthread_mutex_lock(&verbs->mutex);

	int err = find(qp, gid) ? 0 : join(qp, gid);

	if (!err && (err = vb_link_join_group(gid->raw)))
		leave_group(qp, gid);
	pthread_mutex_unlock(&verbs->mutex);
	return err;
}

int vb_detach_mcast(struct ibv_qp *verbs, const union ibv_gid *gid)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);

	pthread_mutex_lock(&verbs->mutex);

	int err = leave_group(qp, gid);

	pthread_mutex_unlock(&verbs->mutex);
	return err;
}

void vb_leave_all_groups(struct vb_soft_qp *qp)
{
	for (struct vb_list *node; (node = vb_list_take(&qp->memberships));)
		leave(qp, vb_container_of(node, struct membership, node));
}
