/* Turns a rule into a change of paths, for the programs and for a cluster's keeper alike. */
#include "fault/paths.h"

#include "fabric/cluster.h"

static const enum vb_path_effect effects[VB_FAULT_KINDS] = {
	[VB_FAULT_PARTITION] = VB_PATH_CUT,	  [VB_FAULT_HEAL] = VB_PATH_HEAL,
	[VB_FAULT_POWER_OFF] = VB_PATH_POWER_OFF, [VB_FAULT_LATENCY] = VB_PATH_LATENCY,
	[VB_FAULT_BANDWIDTH] = VB_PATH_BANDWIDTH,
};

uint32_t vb_rule_node(const char *name)
{
	uint32_t node = *name && vb_fabric ? vb_node_named(name) : 0;

	return *name && !node ? VB_NO_SUCH_NODE : node;
}

struct vb_path_change vb_rule_path_change(const struct vb_rule *rule, uint64_t at)
{
	struct vb_path_change change = {
		.effect = effects[rule->kind],
		.amount = rule->kind == VB_FAULT_BANDWIDTH ? rule->bits_per_second : rule->delay,
		.jitter = rule->jitter,
		.at = at,
		.node = vb_rule_node(rule->node),
		.peer = vb_rule_node(rule->peer),
		.rail = (uint32_t)(rule->device + 1),
		.process = rule->process,
		.ways = rule->ways,
	};

	memcpy(change.peer_gid, rule->peer_gid, sizeof(change.peer_gid));
	return change;
}
