/* Turns an ibv_flow_attr and its specifications into a rule that frames are matched against. */
#include "provider/control/flow_rule.h"

#include <errno.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <string.h>

#include "base/explain.h"

/* What one specification asks of a frame. */
struct condition {
	union vb_flow_fields value, mask;
};

/* Copies a member of the specification's value, and of its mask, to a field. */
#define TAKE(condition, field, spec, member)                                                 \
	(memcpy(&(condition)->value.field, &(spec)->val.member, sizeof((spec)->val.member)), \
	 memcpy(&(condition)->mask.field, &(spec)->mask.member, sizeof((spec)->mask.member)))

static void need_layer(struct condition *condition, enum vb_layer layer)
{
	condition->value.layers = condition->mask.layers = layer;
}

static void need_ip(struct condition *condition, enum vb_layer layer)
{
	need_layer(condition, layer);
	condition->value.ethernet.ether_type =
		htobe16(layer == VB_LAYER_IPV4 ? ETHERTYPE_IP : ETHERTYPE_IPV6);
	condition->mask.ethernet.ether_type = UINT16_MAX;
}

static int read_ethernet(struct condition *condition, const struct ibv_flow_spec *spec)
{
	condition->value.ethernet = spec->eth.val;
	condition->mask.ethernet = spec->eth.mask;
	if (spec->eth.mask.vlan_tag)
		need_layer(condition, VB_LAYER_VLAN);
	return 0;
}

static int read_ipv4(struct condition *condition, const struct ibv_flow_spec *spec)
{
	need_ip(condition, VB_LAYER_IPV4);
	TAKE(condition, source, &spec->ipv4, src_ip);
	TAKE(condition, destination, &spec->ipv4, dst_ip);
	return 0;
}

/* Like a ConnectX under verbs, we match no TTL, IPv4 flags or hop limit. */
static int read_extended_ipv4(struct condition *condition, const struct ibv_flow_spec *spec)
{
	need_ip(condition, VB_LAYER_IPV4);
	TAKE(condition, source, &spec->ipv4_ext, src_ip);
	TAKE(condition, destination, &spec->ipv4_ext, dst_ip);
	TAKE(condition, protocol, &spec->ipv4_ext, proto);
	TAKE(condition, traffic_class, &spec->ipv4_ext, tos);
	return spec->ipv4_ext.mask.ttl || spec->ipv4_ext.mask.flags
		       ? vb_refuse(EOPNOTSUPP, "the device cannot match ttl or flags")
		       : 0;
}

static int read_ipv6(struct condition *condition, const struct ibv_flow_spec *spec)
{
	need_ip(condition, VB_LAYER_IPV6);
	TAKE(condition, source, &spec->ipv6, src_ip);
	TAKE(condition, destination, &spec->ipv6, dst_ip);
	TAKE(condition, flow_label, &spec->ipv6, flow_label);
	TAKE(condition, protocol, &spec->ipv6, next_hdr);
	TAKE(condition, traffic_class, &spec->ipv6, traffic_class);
	return spec->ipv6.mask.hop_limit
		       ? vb_refuse(EOPNOTSUPP, "the device cannot match hop_limit")
		       : 0;
}

static int read_ports(struct condition *condition, const struct ibv_flow_spec *spec)
{
	bool tcp = spec->hdr.type == IBV_FLOW_SPEC_TCP;

	need_layer(condition, tcp ? VB_LAYER_TCP : VB_LAYER_UDP);
	condition->value.protocol = tcp ? IPPROTO_TCP : IPPROTO_UDP;
	condition->mask.protocol = UINT8_MAX;
	TAKE(condition, source_port, &spec->tcp_udp, src_port);
	TAKE(condition, destination_port, &spec->tcp_udp, dst_port);
	return 0;
}

static const struct spec_kind {
	enum ibv_flow_spec_type type;
	size_t size;
	int (*read)(struct condition *condition, const struct ibv_flow_spec *spec);
} spec_kinds[] = {
	{ IBV_FLOW_SPEC_ETH, sizeof(struct ibv_flow_spec_eth), read_ethernet },
	{ IBV_FLOW_SPEC_IPV4, sizeof(struct ibv_flow_spec_ipv4), read_ipv4 },
	{ IBV_FLOW_SPEC_IPV4_EXT, sizeof(struct ibv_flow_spec_ipv4_ext), read_extended_ipv4 },
	{ IBV_FLOW_SPEC_IPV6, sizeof(struct ibv_flow_spec_ipv6), read_ipv6 },
	{ IBV_FLOW_SPEC_TCP, sizeof(struct ibv_flow_spec_tcp_udp), read_ports },
	{ IBV_FLOW_SPEC_UDP, sizeof(struct ibv_flow_spec_tcp_udp), read_ports },
	{ IBV_FLOW_SPEC_ACTION_DROP, sizeof(struct ibv_flow_spec_action_drop), NULL },
};

static const struct spec_kind *kind_of(enum ibv_flow_spec_type type)
{
	for (size_t i = 0; i < VB_COUNT(spec_kinds); i++) {
		if (spec_kinds[i].type == type)
			return &spec_kinds[i];
	}
	return NULL;
}

static int add_condition(struct vb_flow_rule *rule, const struct condition *condition)
{
	for (size_t i = 0; i < VB_COUNT(rule->value.words); i++) {
		uint64_t mask = condition->mask.words[i];
		uint64_t value = condition->value.words[i] & mask;

		if ((rule->value.words[i] ^ value) & rule->mask.words[i] & mask)
			return vb_refuse(EINVAL, "two specifications contradict each other");
		rule->value.words[i] |= value;
		rule->mask.words[i] |= mask;
	}
	return 0;
}

/* Moves `*next` past the specification. Programs pack them, so it may be misaligned. */
static int add_spec(struct vb_flow_rule *rule, const char **next)
{
	struct condition condition;
	struct ibv_flow_spec spec;

	memcpy(&spec, *next, sizeof(spec.hdr));

	const struct spec_kind *kind = kind_of(spec.hdr.type);

	if (!kind)
		return vb_refuse(EOPNOTSUPP, "the device lacks specifications of type %#x",
				 spec.hdr.type);
	if (spec.hdr.size != kind->size)
		return vb_refuse(EINVAL, "a specification of type %#x has size %u, not %u",
				 spec.hdr.type, (unsigned)kind->size, spec.hdr.size);
	memcpy(&spec, *next, kind->size);
	*next += kind->size;
	if (kind->type == IBV_FLOW_SPEC_ACTION_DROP) {
		rule->drops = true;
		return 0;
	}
	memset(&condition, 0, sizeof(condition));

	int err = kind->read(&condition, &spec);

	return err ? err : add_condition(rule, &condition);
}

static int check_attributes(const struct ibv_flow_attr *attr)
{
	bool passes_on = attr->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP;

	if (attr->comp_mask || (unsigned)attr->type > IBV_FLOW_ATTR_SNIFFER ||
	    attr->priority >= VB_FLOW_PRIORITIES ||
	    (attr->flags & ~(IBV_FLOW_ATTR_FLAGS_DONT_TRAP | IBV_FLOW_ATTR_FLAGS_EGRESS)) ||
	    (passes_on && attr->type != IBV_FLOW_ATTR_NORMAL))
		return vb_refuse(EINVAL,
				 "comp_mask %#x, type %d, priority %u or flags %#x is not valid",
				 attr->comp_mask, attr->type, attr->priority, attr->flags);
	return attr->flags & IBV_FLOW_ATTR_FLAGS_EGRESS
		       ? vb_refuse(EOPNOTSUPP, "the device has no egress flows")
		       : 0;
}

int vb_flow_rule_compile(struct vb_flow_rule *rule, const struct ibv_flow_attr *attr)
{
	const char *next = (const char *)(attr + 1);
	int err = check_attributes(attr);

	memset(rule, 0, sizeof(*rule));
	rule->type = attr->type;
	rule->priority = attr->priority;
	if (attr->type == IBV_FLOW_ATTR_MC_DEFAULT)
		rule->value.ethernet.dst_mac[0] = rule->mask.ethernet.dst_mac[0] = 1;
	if (attr->type != IBV_FLOW_ATTR_NORMAL)
		return err;
	rule->traps = !(attr->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP);
	for (unsigned i = 0; !err && i < attr->num_of_specs; i++)
		err = add_spec(rule, &next);
	return err;
}
