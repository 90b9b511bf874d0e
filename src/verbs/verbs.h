/* Shared by the generic halves of the verbs. */
#pragma once

#include "base/provider.h"

/* The public header hides these exported functions behind macros. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* For verbs that return an errno value. Like rdma-core's, ours set errno too: programs perror(). */
static inline int vb_report(int err)
{
	if (err)
		errno = err;
	return err;
}

/* For verbs that return -1 and set errno. */
static inline int vb_report_minus_one(int err)
{
	return vb_report(err) ? -1 : 0;
}

/* Entries of the tables through which the public header's inline functions call us. */
int vb_verb_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		       size_t size);
int vb_verb_query_device_ex(struct ibv_context *context,
			    const struct ibv_query_device_ex_input *input,
			    struct ibv_device_attr_ex *attr, size_t size);
