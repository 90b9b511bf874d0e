/* Joins and leaves multicast groups for an rdma_cm id. */
#include "cm/multicast.h"

#include <stdlib.h>

#include "cm/address.h"
#include "cm/refusal.h"
#include "object/qp.h"

struct vb_group {
	struct vb_list node;
	uint8_t address[16]; /* as the program gave it */
	union ibv_gid gid;
	bool send_only;
};

static struct vb_group *find(struct vb_id *id, const uint8_t address[16])
{
	vb_list_for_each(node, &id->groups) {
		struct vb_group *group = vb_container_of(node, struct vb_group, node);

		if (!memcmp(group->address, address, sizeof(group->address)))
			return group;
	}
	return NULL;
}

static int join(struct vb_id *id, const struct sockaddr *address, bool send_only, void *context)
{
	struct vb_group wanted = { .send_only = send_only };

	if (id->state != VB_ID_BOUND && id->state != VB_ID_ADDRESS_RESOLVED)
		return vb_id_refuse_state(id);
	if (!address || !id->public.verbs || !vb_id_is_datagram(id) ||
	    !vb_gid_from_sockaddr(wanted.address, address) || !vb_gid_is_multicast(wanted.address))
		return vb_cm_refuse(
			EINVAL, "it takes a datagram id with a device, and a multicast address");

	struct vb_group *group = malloc(sizeof(*group));
	struct vb_cm_event *event =
		group ? vb_channel_post(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0) : NULL;

	if (!event) {
		free(group);
		return ENOMEM;
	}
	/* On RoCEv2 a group's GID is its IP address. */
	*group = wanted;
	memcpy(&group->gid, group->address, sizeof(group->gid));
	vb_list_append(&id->groups, &group->node);
	event->group = group;
	event->public.param.ud =
		(struct rdma_ud_param){ .private_data = context,
					.ah_attr = vb_id_address_vector(id, group->address),
					.qp_num = VB_MULTICAST_QPN,
					.qkey = RDMA_UDP_QKEY };
	return 0;
}

VB_EXPORT int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	if (verbena_cm.fault(VB_CALL_rdma_join_multicast))
		return -1;
	vb_cm_lock();
	return vb_id_conclude(vb_id(id), join(vb_id(id), addr, false, context));
}

VB_EXPORT int rdma_join_multicast_ex(struct rdma_cm_id *id,
				     struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context)
{
	const struct rdma_cm_join_mc_attr_ex *attr = mc_join_attr;

	if (verbena_cm.fault(VB_CALL_rdma_join_multicast))
		return -1;
	if (attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED)
		return vb_cm_result(vb_cm_refuse(EOPNOTSUPP, "comp_mask has an unknown bit"));
	if (attr->comp_mask != (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
	    attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return vb_cm_result(
			vb_cm_refuse(EINVAL, "it takes an address and known join_flags"));
	vb_cm_lock();
	return vb_id_conclude(vb_id(id),
			      join(vb_id(id), attr->addr,
				   attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
				   context));
}

void vb_group_attach(struct vb_id *id, struct vb_cm_event *event)
{
	if (!id->public.qp || event->group->send_only)
		return;
	event->public.status = -ibv_attach_mcast(id->public.qp, &event->group->gid, 0);
	if (event->public.status)
		event->public.event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

VB_EXPORT int rdma_leave_multicast(struct rdma_cm_id *public, struct sockaddr *addr)
{
	struct vb_id *id = vb_id(public);
	uint8_t address[16];

	if (verbena_cm.fault(VB_CALL_rdma_leave_multicast))
		return -1;
	if (!addr || !vb_gid_from_sockaddr(address, addr))
		return vb_cm_result(vb_cm_refuse(EINVAL, "the address is not IPv4 or IPv6"));
	vb_cm_lock();

	struct vb_group *group = find(id, address);

	if (!group)
		return vb_cm_unlock_with(
			vb_cm_refuse(EADDRNOTAVAIL, "the id has not joined that group"));
	vb_list_remove(&group->node);
	vb_channel_withdraw_join(id, group);
	vb_cm_unlock();
	if (public->qp && !group->send_only)
		ibv_detach_mcast(public->qp, &group->gid, 0);
	free(group);
	return 0;
}

void vb_groups_forget(struct vb_id *id)
{
	for (struct vb_list *node; (node = vb_list_take(&id->groups));)
		free(vb_container_of(node, struct vb_group, node));
}
