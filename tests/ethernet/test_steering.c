/* Which QPs a frame reaches. */
#include "ethernet/segment.h"

#define TO_PORT(kind, port) SPEC(tcp_udp, kind, .val.dst_port = BE16(port), .mask.dst_port = 0xffff)
#define DONT_TRAP IBV_FLOW_ATTR_FLAGS_DONT_TRAP

static const struct {
	const char *name;
	struct rule rule;
	struct packet hit, miss;
} matches[] = {
	{ "mac",
	  { .specs = { SPEC(eth, ETH, .val.dst_mac = { 2, 0, 0, 0, 0, 7 },
			    .mask.dst_mac = { 255, 255, 255, 255, 255, 255 }) } },
	  { 0 },
	  { .multicast = true } },
	{ "type_after_the_tag",
	  { .specs = { SPEC(eth, ETH, .val.ether_type = BE16(0x86dd),
			    .mask.ether_type = 0xffff) } },
	  { .ipv6 = true, .vlan = 3 },
	  { .vlan = 3 } },
	{ "vlan_id",
	  { .specs = { SPEC(eth, ETH, .val.vlan_tag = BE16(9), .mask.vlan_tag = BE16(0xfff)) } },
	  { .vlan = 0xe009 },
	  { .vlan = 8 } },
	{ "vlan_zero_is_not_untagged",
	  { .specs = { SPEC(eth, ETH, .mask.vlan_tag = BE16(0xfff)) } },
	  { .vlan = 0x2000 },
	  { 0 } },
	{ "any_ipv4", { .specs = { SPEC(ipv4, IPV4) } }, { 0 }, { .ipv6 = true } },
	{ "subnet",
	  { .specs = { SPEC(ipv4, IPV4, .val.dst_ip = BE32(0x0a0100ff),
			    .mask.dst_ip = BE32(0xffff0000)) } },
	  { .destination = { 10, 1, 2, 3 } },
	  { .source = { 10, 1, 2, 3 }, .destination = { 10, 2, 2, 3 } } },
	{ "protocol",
	  { .specs = { SPEC(ipv4_ext, IPV4_EXT, .val.proto = TCP, .mask.proto = 255) } },
	  { .tcp = true, .fragment = true },
	  { 0 } },
	{ "tos",
	  { .specs = { SPEC(ipv4_ext, IPV4_EXT, .val.tos = 0x20, .mask.tos = 0xfc) } },
	  { .traffic_class = 0x21 },
	  { .traffic_class = 0x24 } },
	{ "ipv6_source",
	  { .specs = { SPEC(ipv6, IPV6, .val.src_ip[15] = 1, .mask.src_ip[15] = 255) } },
	  { .ipv6 = true, .source[15] = 1 },
	  { .ipv6 = true, .destination[15] = 1 } },
	{ "flow_label_and_class",
	  { .specs = { SPEC(ipv6, IPV6,
			    .val = { .flow_label = BE32(0x12345), .traffic_class = 0xa5 },
			    .mask = { .flow_label = BE32(0xfffff), .traffic_class = 255 }) } },
	  { .ipv6 = true, .flow_label = 0x12345, .traffic_class = 0xa5 },
	  { .ipv6 = true, .flow_label = 0x12344, .traffic_class = 0xa5 } },
	{ "udp_port",
	  { .specs = { TO_PORT(UDP, 53) } },
	  { .destination_port = 53, .ipv6 = true },
	  { .source_port = 53 } },
	{ "tcp_is_not_udp",
	  { .specs = { TO_PORT(TCP, 80) } },
	  { .destination_port = 80, .tcp = true },
	  { .destination_port = 80 } },
	{ "a_fragment_has_no_ports",
	  { .specs = { TO_PORT(UDP, 53) } },
	  { .destination_port = 53 },
	  { .destination_port = 53, .fragment = true } },
	{ "every_layer_in_any_order",
	  { .specs = { TO_PORT(UDP, 53), SPEC(eth, ETH), SPEC(ipv6, IPV6) } },
	  { .destination_port = 53, .ipv6 = true },
	  { .destination_port = 53 } },
	{ "multicast_default", { .type = IBV_FLOW_ATTR_MC_DEFAULT }, { .multicast = true }, { 0 } },
};

TEST_EACH(a_rule_picks_its_frames, matches)
{
	struct endpoint *sender = STATION(), *receiver = open_listener(row->rule);

	send_packet(sender, row->miss);
	assert_int_equal(drain(receiver->recv_cq), 0);
	send_packet(sender, row->hit);
	assert_int_equal(drain(receiver->recv_cq), 1);
}

static const struct {
	const char *name;
	struct rule first, second;
	unsigned to_first, to_second;
} contests[] = {
	{ "lower_number_wins", { .priority = 1 }, { .priority = 2 }, 1, 0 },
	{ "whatever_the_age", { .priority = 15 }, { .priority = 0 }, 0, 1 },
	{ "equals_share", { .priority = 3 }, { .priority = 3 }, 1, 1 },
	{ "a_miss_traps_nothing", { .specs = { TO_PORT(TCP, 1) } }, { .priority = 1 }, 0, 1 },
	{ "dont_trap_passes_on", { .flags = DONT_TRAP }, { .priority = 1 }, 1, 1 },
	{ "dont_trap_can_lose", { .priority = 1, .flags = DONT_TRAP }, { 0 }, 0, 1 },
	{ "default_comes_last", { .type = IBV_FLOW_ATTR_ALL_DEFAULT }, { .priority = 15 }, 0, 1 },
	{ "default_after_dont_trap",
	  { .type = IBV_FLOW_ATTR_ALL_DEFAULT },
	  { .flags = DONT_TRAP },
	  1,
	  1 },
	{ "sniffer_sees_trapped", { .type = IBV_FLOW_ATTR_SNIFFER, .priority = 9 }, { 0 }, 1, 1 },
	{ "sniffer_traps_nothing",
	  { .type = IBV_FLOW_ATTR_SNIFFER },
	  { .type = IBV_FLOW_ATTR_ALL_DEFAULT },
	  1,
	  1 },
	{ "drop", { .specs = { SPEC(drop, ACTION_DROP) } }, { .priority = 1 }, 0, 0 },
};

TEST_EACH(rules_compete, contests)
{
	struct endpoint *first = open_listener(row->first), *second = open_listener(row->second);

	send_packet(STATION(), (struct packet){ 0 });
	assert_int_equal(drain(first->recv_cq), row->to_first);
	assert_int_equal(drain(second->recv_cq), row->to_second);
}

static const struct {
	const char *name;
	struct rule rule;
	int error;
} refusals[] = {
	{ "priority", { .priority = 16 }, EINVAL },
	{ "type", { .type = 4 }, EINVAL },
	{ "flag", { .flags = 1 << 7 }, EINVAL },
	{ "default_dont_trap", { .type = IBV_FLOW_ATTR_ALL_DEFAULT, .flags = DONT_TRAP }, EINVAL },
	{ "size", { .specs = { { .hdr = { IBV_FLOW_SPEC_ETH, 12 } } } }, EINVAL },
	{ "both_versions", { .specs = { SPEC(ipv4, IPV4), SPEC(ipv6, IPV6) } }, EINVAL },
	{ "both_transports", { .specs = { TO_PORT(TCP, 1), TO_PORT(UDP, 1) } }, EINVAL },
	{ "egress", { .flags = IBV_FLOW_ATTR_FLAGS_EGRESS }, EOPNOTSUPP },
	{ "ttl", { .specs = { SPEC(ipv4_ext, IPV4_EXT, .mask.ttl = 255) } }, EOPNOTSUPP },
	{ "tunnel", { .specs = { SPEC(tunnel, VXLAN_TUNNEL) } }, EOPNOTSUPP },
	{ "tag", { .specs = { SPEC(flow_tag, ACTION_TAG) } }, EOPNOTSUPP },
};

TEST_EACH(a_bad_rule_is_refused, refusals)
{
	expect_refusal(try_steer(STATION()->qp, row->rule), row->error);
}

TEST(two_rules_give_a_qp_one_copy)
{
	struct endpoint *receiver = LISTENER();

	STEER(receiver->qp, .specs = { SPEC(ipv4, IPV4) });
	send_packet(STATION(), (struct packet){ 0 });
	assert_int_equal(drain(receiver->recv_cq), 1);
}

TEST(a_sender_hears_itself_only_by_sniffing)
{
	struct endpoint *sender = LISTENER(), *other = LISTENER(.priority = 1);

	send_packet(sender, (struct packet){ 0 });
	assert_int_equal(drain(sender->recv_cq), 0);
	assert_int_equal(drain(other->recv_cq), 1);
	STEER(sender->qp, .type = IBV_FLOW_ATTR_SNIFFER);
	send_packet(sender, (struct packet){ 0 });
	assert_int_equal(drain(sender->recv_cq), 1);
}

TEST(a_flow_holds_its_qp_until_it_is_destroyed)
{
	struct endpoint *receiver = STATION();
	struct ibv_flow *flow = STEER(receiver->qp);

	post_slots(receiver, 1);
	assert_int_equal(ibv_destroy_qp(receiver->qp), EBUSY);
	release(flow);
	send_packet(STATION(), (struct packet){ 0 });
	assert_int_equal(drain(receiver->recv_cq), 0);
	release(receiver->qp);
}

static void trap_everything(struct peer *parent, const void *argument)
{
	struct endpoint *receiver = LISTENER();

	(void)argument;
	peer_sync(parent);
	peer_tell(parent, expect_receive(receiver, IBV_WC_SUCCESS).byte_len);
	peer_linger(parent);
}

TEST(a_killed_process_traps_no_more)
{
	struct peer *peer = peer_start(trap_everything, NULL);
	struct endpoint *sender = STATION(), *fallback = LISTENER(.priority = 1);

	peer_sync(peer);

	uint32_t length = send_packet(sender, (struct packet){ .payload_size = 500 });

	assert_int_equal(peer_hear(peer), length);
	assert_int_equal(drain(fallback->recv_cq), 0);
	peer_kill(peer);
	send_packet(sender, (struct packet){ 0 });
	assert_int_equal(drain(fallback->recv_cq), 1);
}
