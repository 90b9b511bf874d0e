/* Shared by the generic halves of the verbs. */
#pragma once

#include "base/cancellation.h"
#include "base/provider.h"
#include "check/layer.h"
#include "check/refusal.h"
#include "fault/calls.h"

/* The public header hides these exported functions behind macros. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* For verbs that return an errno value. Like rdma-core's, ours set errno too: programs perror(). */
static inline int vb_set_errno(int err)
{
	if (err)
		errno = err;
	return err;
}

/* For verbs that return -1 and set errno. */
static inline int vb_minus_one_on_error(int err)
{
	return vb_set_errno(err) ? -1 : 0;
}

/* Lets the layers refuse a verb that has no callback of its own, or one that cannot fail. */
static inline int vb_admit(enum vb_call call, struct ibv_context *context, const void *object)
{
	const char *verb = vb_calls[call].name;

	return vb_check_is_usable(verb, context, object)
		       ? vb_check_result(verb, vb_fault_call(call, context))
		       : EINVAL;
}

/* Each fills the public fields of what a provider returned, which may be NULL. */
struct ibv_pd *vb_finish_pd(struct ibv_pd *pd, struct ibv_context *context);
struct ibv_mr *vb_finish_mr(struct ibv_mr *mr, struct ibv_pd *pd, void *address, size_t length);
struct ibv_dm *vb_finish_dm(struct ibv_dm *dm, struct ibv_context *context);

/* The public header's inline functions call through tables. These fill them. */
void vb_install_query_verbs(struct verbs_context *verbs);
void vb_install_domain_verbs(struct verbs_context *verbs);
void vb_install_memory_verbs(struct verbs_context *verbs, const struct vb_ops *ops);
void vb_install_cq_verbs(struct verbs_context *verbs, const struct vb_ops *ops);
void vb_install_srq_verbs(struct verbs_context *verbs, const struct vb_ops *ops);
void vb_install_qp_verbs(struct verbs_context *verbs, const struct vb_ops *ops);
void vb_install_ethernet_verbs(struct verbs_context *verbs);

/* A member of an attribute structure, which counts only if its bit is in `comp_mask`. */
#define VB_IF_MASKED(attr, bit, member) ((attr)->comp_mask & (bit) ? (attr)->member : 0)
