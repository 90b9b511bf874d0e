/* Copying IP addresses, mapping qualifiers to ports, and finding the device that an IA uses. */
#include "dat/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

#include "base/address.h"

bool vb_address_copy(union vb_address *to, const struct sockaddr *from)
{
	if (!from || (from->sa_family != AF_INET && from->sa_family != AF_INET6))
		return false;
	memset(to, 0, sizeof(*to));
	memcpy(to, from, vb_sockaddr_size(from->sa_family));
	return true;
}

uint16_t vb_qualifier_port(DAT_CONN_QUAL qualifier)
{
	const unsigned first = IPPORT_RESERVED, count = UINT16_MAX + 1 - first;

	return (uint16_t)(qualifier && qualifier <= UINT16_MAX ? qualifier
							       : first + qualifier % count);
}

static struct rdma_cm_id *bind_to(struct rdma_event_channel *channel, struct sockaddr *address)
{
	struct rdma_cm_id *id;

	if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP))
		return NULL;
	if (!rdma_bind_addr(id, address) && id->verbs)
		return id;
	rdma_destroy_id(id);
	return NULL;
}

/* Lower is better. IPv4 comes first because consumers assume it. */
static int rank_of(const struct ifaddrs *interface)
{
	return 2 * (interface->ifa_addr->sa_family != AF_INET) +
	       !!(interface->ifa_flags & IFF_LOOPBACK);
}

static struct rdma_cm_id *bind_to_interface(struct rdma_event_channel *channel, const char *name)
{
	const int ranks = 4;
	struct rdma_cm_id *id = NULL;
	struct ifaddrs *interfaces;
	union vb_address address;

	if (getifaddrs(&interfaces))
		return NULL;
	for (int rank = 0; rank < ranks; rank++) {
		for (struct ifaddrs *each = interfaces; each && !id; each = each->ifa_next) {
			if (vb_address_copy(&address, each->ifa_addr) && rank_of(each) == rank &&
			    (each->ifa_flags & IFF_UP) && (!*name || !strcmp(name, each->ifa_name)))
				id = bind_to(channel, &address.any);
		}
	}
	freeifaddrs(interfaces);
	return id;
}

/* A RoCE device's GIDs are the addresses at which its peers reach it. */
static struct rdma_cm_id *bind_to_first_device(struct rdma_event_channel *channel)
{
	struct ibv_context **devices = rdma_get_devices(NULL);
	struct rdma_cm_id *id = NULL;
	union ibv_gid gid;

	if (!devices)
		return NULL;
	for (int i = 0; !id && devices[0] && !ibv_query_gid(devices[0], 1, i, &gid); i++) {
		union vb_address address = { .ipv4.sin_family = AF_INET };
		struct in6_addr ip;

		memcpy(&ip, &gid, sizeof(ip));
		address.ipv4.sin_addr.s_addr = ip.s6_addr32[3];
		if (IN6_IS_ADDR_V4MAPPED(&ip))
			id = bind_to(channel, &address.any);
	}
	rdma_free_devices(devices);
	return id;
}

struct rdma_cm_id *vb_address_bind(struct rdma_event_channel *channel, const char *place)
{
	union vb_address ipv4 = { .ipv4.sin_family = AF_INET };
	union vb_address ipv6 = { .ipv6.sin6_family = AF_INET6 };

	if (inet_pton(AF_INET, place, &ipv4.ipv4.sin_addr) == 1)
		return bind_to(channel, &ipv4.any);
	if (inet_pton(AF_INET6, place, &ipv6.ipv6.sin6_addr) == 1)
		return bind_to(channel, &ipv6.any);

	struct rdma_cm_id *id = *place ? NULL : bind_to_first_device(channel);

	return id ? id : bind_to_interface(channel, place);
}
