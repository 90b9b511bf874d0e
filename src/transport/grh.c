/* Builds and parses the header that precedes a datagram in its receive buffer. */
#include "transport/grh.h"

#include "base/checksum.h"

enum {
	FLOW_LABEL_BITS = 20,
	VERSION_SHIFT = 28
};

enum vb_network vb_grh_build(union vb_grh *grh, const uint8_t source[16],
			     const struct vb_path *path, uint32_t udp_length)
{
	memset(grh, 0, sizeof(*grh));
	if (!vb_gid_is_ipv4(source)) {
		grh->ipv6.version_tclass_flow = htobe32(
			UINT32_C(6) << VERSION_SHIFT |
			(uint32_t)path->traffic_class << FLOW_LABEL_BITS | path->flow_label);
		grh->ipv6.paylen = htobe16((uint16_t)udp_length);
		grh->ipv6.next_hdr = IPPROTO_UDP;
		grh->ipv6.hop_limit = path->hop_limit;
		memcpy(&grh->ipv6.sgid, source, sizeof(grh->ipv6.sgid));
		memcpy(&grh->ipv6.dgid, path->dgid, sizeof(path->dgid));
		return VB_NETWORK_IPV6;
	}
	grh->ipv4 = (struct iphdr){
		.version = IPVERSION,
		.ihl = sizeof(grh->ipv4) / 4,
		.tos = path->traffic_class,
		.tot_len = htobe16((uint16_t)(sizeof(grh->ipv4) + udp_length)),
		.frag_off = htobe16(IP_DF),
		.ttl = path->hop_limit,
		.protocol = IPPROTO_UDP,
	};
	memcpy(&grh->ipv4.saddr, source + VB_IPV4_IN_GID, sizeof(grh->ipv4.saddr));
	memcpy(&grh->ipv4.daddr, path->dgid + VB_IPV4_IN_GID, sizeof(grh->ipv4.daddr));
	vb_grh_set_ipv4_id(grh, 0);
	return VB_NETWORK_IPV4;
}

void vb_grh_set_ipv4_id(union vb_grh *grh, uint16_t id)
{
	grh->ipv4.id = htobe16(id);
	grh->ipv4.check = 0;
	grh->ipv4.check = htobe16(vb_checksum(&grh->ipv4, sizeof(grh->ipv4)));
}

bool vb_grh_parse(const union vb_grh *grh, struct vb_path *back, union ibv_gid *destination)
{
	uint32_t first_word = be32toh(grh->ipv6.version_tclass_flow);

	*back = (struct vb_path){ .hop_limit = UINT8_MAX };
	/* The unused bytes can be anything, so only the checksum tells the two forms apart. */
	if (grh->ipv4.version == IPVERSION && !vb_checksum(&grh->ipv4, sizeof(grh->ipv4))) {
		vb_gid_from_ipv4(back->dgid, grh->ipv4.saddr);
		vb_gid_from_ipv4(destination->raw, grh->ipv4.daddr);
		back->traffic_class = grh->ipv4.tos;
		return true;
	}
	memcpy(back->dgid, &grh->ipv6.sgid, sizeof(back->dgid));
	*destination = grh->ipv6.dgid;
	back->flow_label = first_word & IB_GRH_FLOWLABEL_MASK;
	back->traffic_class = (uint8_t)(first_word >> FLOW_LABEL_BITS);
	return first_word >> VERSION_SHIFT == 6;
}
