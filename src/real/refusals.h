/* Says why a real device refused a call, as far as that can be known from above it. */
#pragma once

#include <infiniband/verbs.h>

/* These two take the error from errno, and keep it. */
void vb_real_explain_registration(const void *address, size_t length, unsigned access);
void vb_real_explain_queue(const char *verb);

void vb_real_explain_modification(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask,
				  int err);
