/* Address handles. */
#include "fabric/settings.h"
#include "link/neighbours.h"
#include "verbs/verbs.h"

VB_EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	VB_NO_CANCELLATION;
	struct ibv_ah *ah = vb_ops(pd->context)->create_ah(pd, attr);

	if (ah) {
		ah->context = pd->context;
		ah->pd = pd;
	}
	return ah;
}

VB_EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(ah->context)->destroy_ah(ah));
}

VB_EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
				  struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	*ah_attr = (struct ibv_ah_attr){ .dlid = wc->slid,
					 .sl = wc->sl,
					 .src_path_bits = wc->dlid_path_bits,
					 .is_global = !!(wc->wc_flags & IBV_WC_GRH),
					 .port_num = port_num };
	if (!ah_attr->is_global)
		return 0;
	return vb_minus_one_on_error(
		vb_ops(context)->init_ah_from_grh(context, port_num, grh, &ah_attr->grh));
}

VB_EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					       struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr)
		       ? NULL
		       : ibv_create_ah(pd, &attr);
}

/* As rdma-core's, it returns a negative errno value. No port is on a VLAN of its own. */
VB_EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
					  uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	VB_NO_CANCELLATION;
	struct ibv_gid_entry source;
	int err = ibv_query_gid_ex(context, attr->port_num, attr->grh.sgid_index, &source, 0);

	if (!err && source.gid_type == IBV_GID_TYPE_IB)
		err = vb_check_refuse("ibv_resolve_eth_l2_from_gid", EINVAL,
				      "the port is not on Ethernet");
	/* Without --netdev nothing may be sent, so only a neighbour that is known is found. */
	if (!err)
		err = vb_neighbour_find(source.ndev_ifindex, attr->grh.dgid.raw,
					vb_settings()->netdev[0], eth_mac);
	if (!err && vid)
		*vid = UINT16_MAX;
	return -vb_set_errno(err);
}
