/* Reading an ibv_flow_attr and the specifications that follow it. */
#pragma once

#include "object/flow.h"

/* EINVAL if it is malformed or contradicts itself; EOPNOTSUPP if the device cannot do it. */
int vb_flow_rule_compile(struct vb_flow_rule *rule, const struct ibv_flow_attr *attr);
