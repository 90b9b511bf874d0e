/* Decides whether anything would answer ARP or neighbour discovery for an address. */
#include "provider/control/reachability.h"

#include "base/address.h"
#include "base/phrase.h"
#include "base/portability.h"
#include "fabric/hardware.h"
#include "fabric/hosts.h"
#include "fabric/settings.h"
#include "link/neighbours.h"
#include "provider/context.h"
#include "transport/words.h"

static bool is_in_fabric(const uint8_t gid[16])
{
	return vb_port_with_gid(0, gid) || vb_host_has_address(gid);
}

int vb_reachability_check(struct ibv_context *context, const struct ibv_ah_attr *attr)
{
	const uint8_t *gid = attr->grh.dgid.raw;
	bool has_network = vb_settings()->netdev[0];
	struct ibv_gid_entry source;
	uint8_t mac[ETH_ALEN];

	if (!verbena_portability_matters() || vb_gid_is_multicast(gid) ||
	    vb_context_of(context)->ops->query_gid(context, attr->port_num, attr->grh.sgid_index,
						   &source) ||
	    source.gid_type != IBV_GID_TYPE_ROCE_V2 || is_in_fabric(gid))
		return 0;

	int err = has_network ? vb_neighbour_find(source.ndev_ifindex, gid, true, mac) : ETIMEDOUT;
	struct vb_phrase address = { 0 };

	/* Any other error means that we could not find out. */
	if (err != ETIMEDOUT && err != ENETUNREACH && err != EHOSTUNREACH)
		return 0;
	vb_say_gid(&address, gid);
	return verbena_unportable(err, "nothing answers at dgid %s%s", address.text,
				  has_network ? "" : ", which no port of this fabric has");
}
