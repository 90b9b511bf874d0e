/* Binding an id, and resolving its peer's address and the route there. */
#include "cm/address.h"

#include "base/portability.h"
#include "cm/channel.h"
#include "cm/device.h"
#include "cm/protocol.h"
#include "cm/refusal.h"

enum {
	SELECT_EXACTLY = 2,
	PACKET_LIFETIME = 16, /* Linux's figure for RoCE; the ACK timeout is one more */
};

/* Both families keep their port in the same place. */
static bool read_name(struct vb_port_name *name, const struct sockaddr *address)
{
	if (!vb_gid_from_sockaddr(name->address, address))
		return false;
	name->port = ntohs(((const struct sockaddr_in *)(const void *)address)->sin_port);
	return true;
}

/* Keeps the family that the program used, and an IPv6 scope. */
static void show_name(struct sockaddr_storage *shown, const struct vb_port_name *name)
{
	struct sockaddr_in6 *ipv6 = (struct sockaddr_in6 *)shown;

	if (shown->ss_family != AF_INET6) {
		vb_gid_to_sockaddr(name->address, name->port, shown);
		return;
	}
	memcpy(&ipv6->sin6_addr, name->address, sizeof(name->address));
	ipv6->sin6_port = htons(name->port);
}

static bool is_mapped_ipv4(const struct sockaddr *address, const struct vb_port_name *name)
{
	return address->sa_family == AF_INET6 && vb_gid_is_ipv4(name->address);
}

static int check_portable_name(const struct sockaddr *address, const struct vb_port_name *name)
{
	if (is_mapped_ipv4(address, name))
		return verbena_unportable(
			EADDRNOTAVAIL, "an IPv4-mapped IPv6 address cannot be bound: use AF_INET");
	if (name->port && name->port < IPPORT_RESERVED && !verbena_is_capable(CAP_NET_BIND_SERVICE))
		return verbena_unportable(EACCES,
					  "port %u is below 1024, which needs CAP_NET_BIND_SERVICE",
					  name->port);
	return 0;
}

static int bind_address(struct vb_id *id, const struct sockaddr *address)
{
	struct sockaddr_storage *shown = &id->public.route.addr.src_storage;
	struct vb_port_name name = id->own;

	if (!address)
		return vb_cm_refuse(EINVAL, "the address is NULL");
	if (id->state != VB_ID_IDLE)
		return vb_id_refuse_state(id);
	if (!read_name(&name, address))
		return vb_cm_refuse(EAFNOSUPPORT, "family %u is not IPv4 or IPv6",
				    address->sa_family);

	bool wildcard = vb_gid_is_wildcard(name.address);

	if (!wildcard && !verbena_cm.host_has_address(name.address))
		return vb_cm_refuse(EADDRNOTAVAIL, "no interface of this host has that address");

	int err = check_portable_name(address, &name);

	if (err)
		return err;
	err = verbena_cm.port_bind(&name, &id->port);
	if (err == EADDRINUSE || err == EADDRNOTAVAIL)
		return vb_cm_refuse(err, "port %u is not free in this fabric", name.port);
	if (err)
		return err;
	id->own = name;
	id->state = VB_ID_BOUND;
	memmove(shown, address, vb_sockaddr_size(address->sa_family));
	show_name(shown, &name);
	/* libfabric would tell other hosts the loopback address, if that had a device. */
	if (!wildcard && !(vb_gid_is_loopback(name.address) && verbena_cm.serves_interface()))
		vb_id_use_device(id);
	return 0;
}

static int bind_any(struct vb_id *id, sa_family_t family)
{
	const struct sockaddr_in6 any = { .sin6_family = family };

	return bind_address(id, (const struct sockaddr *)&any);
}

int vb_id_bind_wildcard(struct vb_id *id)
{
	return bind_any(id, AF_INET);
}

VB_EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	if (verbena_cm.fault(VB_CALL_rdma_bind_addr))
		return -1;
	vb_cm_lock();
	return vb_cm_unlock_with(bind_address(vb_id(id), addr));
}

/* As with a socket, the wildcard address leads to this host. */
static void replace_wildcard(struct vb_id *id)
{
	uint8_t *address = id->remote.address;

	if (!vb_gid_is_wildcard(address))
		return;
	if (!vb_gid_is_wildcard(id->own.address))
		memcpy(address, id->own.address, sizeof(id->own.address));
	else if (vb_gid_is_ipv4(address))
		vb_gid_from_ipv4(address, htonl(INADDR_LOOPBACK));
	else
		memcpy(address, &in6addr_loopback, sizeof(in6addr_loopback));
}

static int post_result(struct vb_id *id, enum rdma_cm_event_type type, int status,
		       enum vb_id_state state)
{
	if (!vb_channel_post(id, type, status))
		return ENOMEM;
	id->state = state;
	return 0;
}

static int resolve_address(struct vb_id *id, const struct sockaddr *source,
			   const struct sockaddr *destination)
{
	struct rdma_addr *shown = &id->public.route.addr;
	uint8_t chosen[16];
	int err = 0;

	if (id->state > VB_ID_BOUND)
		return vb_id_refuse_state(id);
	if (!destination || !read_name(&id->remote, destination))
		return vb_cm_refuse(EINVAL, "the destination is not IPv4 or IPv6");
	if (is_mapped_ipv4(destination, &id->remote) &&
	    verbena_unportable(ENETUNREACH,
			       "an IPv4-mapped IPv6 address has no route: use AF_INET"))
		return ENETUNREACH;
	if (id->state == VB_ID_IDLE)
		err = source && source->sa_family ? bind_address(id, source)
						  : bind_any(id, destination->sa_family);
	if (err || shown->src_addr.sa_family != destination->sa_family)
		return err ? err : vb_cm_refuse(EINVAL, "the source is of another family");
	replace_wildcard(id);
	memmove(&shown->dst_storage, destination, vb_sockaddr_size(destination->sa_family));
	show_name(&shown->dst_storage, &id->remote);
	if (!verbena_cm.locate(id->remote.address, &id->peer, chosen)) {
		vb_protocol_explain(id, VB_CM_NO_ROUTE, "ADDR_ERROR", -EHOSTUNREACH);
		return post_result(id, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH, VB_ID_BOUND);
	}
	if (vb_gid_is_wildcard(id->own.address)) {
		memcpy(id->own.address, chosen, sizeof(chosen));
		show_name(&shown->src_storage, &id->own);
	}
	vb_id_use_device(id);
	return post_result(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, VB_ID_ADDRESS_RESOLVED);
}

/* Neither resolution has anything to wait for, so their timeouts never pass. */
VB_EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr,
				struct sockaddr *dst_addr, int timeout_ms VB_UNUSED)
{
	if (verbena_cm.fault(VB_CALL_rdma_resolve_addr))
		return -1;
	vb_cm_lock();
	return vb_id_conclude(vb_id(id), resolve_address(vb_id(id), src_addr, dst_addr));
}

void vb_id_build_path(struct vb_id *id)
{
	const struct rdma_ib_addr *ends = &id->public.route.addr.addr.ibaddr;
	struct ibv_port_attr port = { 0 };

	verbena_cm.spare_from_faults(true);
	ibv_query_port(id->public.verbs, verbena_cm.port_number(&id->peer), &port);
	verbena_cm.spare_from_faults(false);
	id->path = (struct ibv_sa_path_rec){
		.dgid = ends->dgid,
		.sgid = ends->sgid,
		.dlid = htobe16(port.lid),
		.slid = htobe16(port.lid),
		.hop_limit = VB_CM_HOP_LIMIT,
		.traffic_class = id->traffic_class,
		.reversible = 1,
		.numb_path = 1,
		.pkey = ends->pkey,
		.mtu_selector = SELECT_EXACTLY,
		.mtu = port.active_mtu,
		.rate_selector = SELECT_EXACTLY,
		.rate = IBV_RATE_100_GBPS,
		.packet_life_time_selector = SELECT_EXACTLY,
		.packet_life_time = PACKET_LIFETIME,
	};
	id->public.route.path_rec = &id->path;
	id->public.route.num_paths = 1;
}

static int resolve_route(struct vb_id *id, int timeout_ms)
{
	if (!timeout_ms && verbena_unportable(EINVAL, "timeout_ms is 0"))
		return EINVAL;
	if (id->state != VB_ID_ADDRESS_RESOLVED)
		return vb_id_refuse_state(id);
	vb_id_build_path(id);
	return post_result(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, VB_ID_ROUTE_RESOLVED);
}

VB_EXPORT int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	if (verbena_cm.fault(VB_CALL_rdma_resolve_route))
		return -1;
	vb_cm_lock();
	return vb_id_conclude(vb_id(id), resolve_route(vb_id(id), timeout_ms));
}

struct ibv_ah_attr vb_id_address_vector(const struct vb_id *id, const uint8_t gid[16])
{
	struct ibv_ah_attr vector = {
		.grh = { .flow_label = be32toh(id->path.flow_label),
			 .sgid_index = verbena_cm.gid_index(&id->peer),
			 .hop_limit = VB_CM_HOP_LIMIT,
			 .traffic_class = id->public.route.num_paths ? id->path.traffic_class
								     : id->traffic_class },
		.dlid = be16toh(id->path.dlid),
		.is_global = 1,
		.port_num = verbena_cm.port_number(&id->peer),
	};

	memcpy(&vector.grh.dgid, gid, sizeof(vector.grh.dgid));
	return vector;
}

VB_EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return id->route.addr.src_sin.sin_port;
}

VB_EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return id->route.addr.dst_sin.sin_port;
}
