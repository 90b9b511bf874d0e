/* Why ibv_modify_qp refuses a change. */
#pragma once

#include "object/qp.h"

/* Whether the QP, which is in state `from`, may be changed so. If not, a line says why. */
bool vb_qp_may_change(const struct vb_arena *arena, const struct vb_qp_record *qp,
		      enum ibv_qp_state from, const struct ibv_qp_attr *attr, int mask);
