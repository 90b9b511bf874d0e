/* The options of an id. */
#include "cm/refusal.h"

static int set_port_flag(struct vb_id *id, uint32_t flag, const void *value, size_t size)
{
	int wanted;

	if (size != sizeof(wanted))
		return vb_cm_refuse(EINVAL, "the option is an int");
	memcpy(&wanted, value, sizeof(wanted));

	/* As in Linux, an id can come to share its port at any time, unless it listens. */
	bool is_allowed = flag == VB_PORT_REUSABLE ? wanted && id->state != VB_ID_LISTENING
						   : id->state == VB_ID_BOUND;

	if (id->state != VB_ID_IDLE && !is_allowed)
		return vb_id_refuse_state(id);
	id->own.flags = wanted ? id->own.flags | flag : id->own.flags & ~flag;
	if (id->port)
		vb_port_set_flags(id->port, id->own.flags);
	return 0;
}

static int set_option(struct vb_id *id, int name, const void *value, size_t size)
{
	const uint8_t longest_timeout = 31;

	switch (name) {
	case RDMA_OPTION_ID_TOS:
		if (size != sizeof(uint8_t))
			return vb_cm_refuse(EINVAL, "the option is a uint8_t");
		id->traffic_class = *(const uint8_t *)value;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		return set_port_flag(id, VB_PORT_REUSABLE, value, size);
	case RDMA_OPTION_ID_AFONLY:
		return set_port_flag(id, VB_PORT_IPV6_ONLY, value, size);
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		if (size != sizeof(uint8_t) || vb_id_is_datagram(id) ||
		    *(const uint8_t *)value > longest_timeout)
			return vb_cm_refuse(EINVAL,
					    "the option is a uint8_t up to 31, for connected ids");
		id->chosen_ack_timeout = *(const uint8_t *)value + 1;
		return 0;
	default:
		return vb_cm_refuse(ENOSYS, "there is no option %d", name);
	}
}

VB_EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval,
			      size_t optlen)
{
	if (verbena_cm.fault(VB_CALL_rdma_set_option))
		return -1;
	/* The one option at the other level sets a subnet manager's path, and RoCE has none. */
	if (level != RDMA_OPTION_ID)
		return vb_cm_result(vb_cm_refuse(
			level == RDMA_OPTION_IB && optname == RDMA_OPTION_IB_PATH ? EINVAL : ENOSYS,
			"the only level is RDMA_OPTION_ID"));
	if (!optval)
		return vb_cm_result(vb_cm_refuse(EINVAL, "optval is NULL"));
	vb_cm_lock();
	return vb_cm_unlock_with(set_option(vb_id(id), optname, optval, optlen));
}
