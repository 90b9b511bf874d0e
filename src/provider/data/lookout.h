/* What --check may see of a queue without changing it. base/insight.h describes each. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

bool vb_is_armed_over_completions(struct ibv_cq *cq);
bool vb_has_carried_out_all(struct ibv_qp *qp, bool may_wait);
