/* Linux resolves a RoCE address to a MAC address as soon as a QP or an AH is given it. */
#pragma once

#include <infiniband/verbs.h>

/* For a valid address. Returns 0, or the error of a strict device if nothing answers there. */
int vb_reachability_check(struct ibv_context *context, const struct ibv_ah_attr *attr);
