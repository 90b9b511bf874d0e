/* Rules that change paths, as the fabric's paths take them. */
#pragma once

#include "fault/rule.h"

/* For a node that the fabric lacks. No path has it, so a rule that names it covers none. */
#define VB_NO_SUCH_NODE UINT32_MAX

/* The number of a rule's node or peer; 0 for any. It needs the fabric. */
uint32_t vb_rule_node(const char *name);

/* The change that the rule makes at that time. It needs the fabric. */
struct vb_path_change vb_rule_path_change(const struct vb_rule *rule, uint64_t at);
