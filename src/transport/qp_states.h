/* The QP state machine: which changes exist, and which attributes each needs and allows. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

struct vb_qp_change {
	bool legal;
	int required, optional; /* enum ibv_qp_attr_mask */
};

/* Each half of an XRC connection accepts the other half's attributes, and drops them. */
int vb_qp_ignored_attributes(enum ibv_qp_type type);

struct vb_qp_change vb_qp_change(enum ibv_qp_type type, enum ibv_qp_state from,
				 enum ibv_qp_state to);
