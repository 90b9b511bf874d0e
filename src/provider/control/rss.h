/* Indirection tables, and the hash with which a QP spreads frames over one. */
#pragma once

#include "object/flow.h"
#include "provider/context.h"

enum {
	VB_HASH_IPV4 = IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4,
	VB_HASH_IPV6 = IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6,
	VB_HASH_TCP = IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP,
	VB_HASH_UDP = IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP,
	VB_HASH_FIELDS = VB_HASH_IPV4 | VB_HASH_IPV6 | VB_HASH_TCP | VB_HASH_UDP,
};

struct ibv_rwq_ind_table *vb_create_indirection(struct ibv_context *context,
						struct ibv_rwq_ind_table_init_attr *attr);
int vb_destroy_indirection(struct ibv_rwq_ind_table *table);

static inline bool vb_wants_rss(const struct ibv_qp_init_attr_ex *init)
{
	return init->comp_mask & (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH);
}

/* Whether such a QP can be made. */
int vb_rss_check(const struct ibv_qp_init_attr_ex *init);

/* Makes a new QP depend on its table, until vb_rss_release(). */
int vb_rss_acquire(struct vb_rss *rss, const struct ibv_qp_init_attr_ex *init);
void vb_rss_release(const struct vb_arena *arena, const struct vb_rss *rss);
