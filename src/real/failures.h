/* Explains a failed completion from what this end knows. It uses the records of --check. */
#pragma once

#include <infiniband/verbs.h>

/* Before the checks forget the QP's requests. Takes vb_check_lock. */
void vb_real_explain_completion(struct ibv_context *context, const struct ibv_wc *wc);
