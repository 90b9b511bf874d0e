/* The 40 bytes that precede a datagram in its receive buffer. */
#pragma once

#include <netinet/ip.h>

#include "base/address.h"
#include "object/qp.h"

/* What a ConnectX card puts in a RoCE datagram's `wc.sl`. UCX relies on it. */
enum vb_network {
	VB_NETWORK_IPV6 = 1,
	VB_NETWORK_IPV4 = 2
};

/* An IPv6 header, or 20 unused bytes and an IPv4 header. */
union vb_grh {
	struct ibv_grh ipv6;
	struct {
		uint8_t unused[20];
		struct iphdr ipv4;
	};
};

static inline bool vb_gid_is_zero(const union ibv_gid *gid)
{
	return !(gid->global.subnet_prefix | gid->global.interface_id);
}

/* `udp_length` is that of the packet that carries the datagram. */
enum vb_network vb_grh_build(union vb_grh *grh, const uint8_t source[16],
			     const struct vb_path *path, uint32_t udp_length);

void vb_grh_set_ipv4_id(union vb_grh *grh, uint16_t id);

/* The way back to a datagram's sender, and the GID that it was sent to. False if it is no GRH. */
bool vb_grh_parse(const union vb_grh *grh, struct vb_path *back, union ibv_gid *destination);
