/* An IP address in the form of a RoCEv2 GID: IPv6, or IPv4 mapped into it. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>

enum {
	VB_IPV4_IN_GID = 12
};

/* `family` is AF_INET or AF_INET6. */
static inline socklen_t vb_sockaddr_size(int family)
{
	return family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
}

static inline bool vb_gid_is_ipv4(const uint8_t gid[16])
{
	return !memcmp(gid, "\0\0\0\0\0\0\0\0\0\0\xff\xff", VB_IPV4_IN_GID);
}

/* Writes the prefix before an IPv4 address that is already in place. */
static inline void vb_gid_mark_ipv4(uint8_t gid[16])
{
	memset(gid, 0, VB_IPV4_IN_GID);
	gid[VB_IPV4_IN_GID - 2] = gid[VB_IPV4_IN_GID - 1] = 0xff;
}

/* `address` is in network order. */
static inline void vb_gid_from_ipv4(uint8_t gid[16], uint32_t address)
{
	vb_gid_mark_ipv4(gid);
	memcpy(gid + VB_IPV4_IN_GID, &address, sizeof(address));
}

static inline bool vb_gid_is_multicast(const uint8_t gid[16])
{
	return gid[0] == 0xff || (vb_gid_is_ipv4(gid) && gid[VB_IPV4_IN_GID] >> 4 == 0xe);
}

/* 0.0.0.0 or ::. */
static inline bool vb_gid_is_wildcard(const uint8_t gid[16])
{
	size_t start = vb_gid_is_ipv4(gid) ? VB_IPV4_IN_GID : 0;

	return !memcmp(gid + start, &in6addr_any, sizeof(in6addr_any) - start);
}

static inline bool vb_gid_is_loopback(const uint8_t gid[16])
{
	return vb_gid_is_ipv4(gid) ? gid[VB_IPV4_IN_GID] == IN_LOOPBACKNET
				   : !memcmp(gid, &in6addr_loopback, sizeof(in6addr_loopback));
}

/* False if the address is neither IPv4 nor IPv6. */
static inline bool vb_gid_from_sockaddr(uint8_t gid[16], const struct sockaddr *address)
{
	if (address->sa_family == AF_INET)
		vb_gid_from_ipv4(
			gid, ((const struct sockaddr_in *)(const void *)address)->sin_addr.s_addr);
	else if (address->sa_family == AF_INET6)
		memcpy(gid, &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr,
		       sizeof(struct in6_addr));
	else
		return false;
	return true;
}

/* Returns the address's size. `port` is in host order. */
static inline socklen_t vb_gid_to_sockaddr(const uint8_t gid[16], uint16_t port,
					   struct sockaddr_storage *storage)
{
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };

	memset(storage, 0, sizeof(*storage));
	if (vb_gid_is_ipv4(gid)) {
		memcpy(&ipv4.sin_addr, gid + VB_IPV4_IN_GID, sizeof(ipv4.sin_addr));
		memcpy(storage, &ipv4, sizeof(ipv4));
		return sizeof(ipv4);
	}
	memcpy(&ipv6.sin6_addr, gid, sizeof(ipv6.sin6_addr));
	memcpy(storage, &ipv6, sizeof(ipv6));
	return sizeof(ipv6);
}
