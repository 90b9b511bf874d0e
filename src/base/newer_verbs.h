/* Parts of the verbs ABI that are newer than the oldest headers that we are built with. */
#pragma once

#include <infiniband/verbs.h>
#include <stddef.h>

/* Each has the value of the IBV_ name that it resembles. */
enum {
	VB_WR_FLUSH = 14,
	VB_WC_FLUSH = 8,
	VB_QP_EX_WITH_FLUSH = 1 << 11,
	VB_ACCESS_FLUSH_GLOBAL = 1 << 8,
	VB_ACCESS_FLUSH_PERSISTENT = 1 << 9,
	VB_ACCESS_FLUSH = VB_ACCESS_FLUSH_GLOBAL | VB_ACCESS_FLUSH_PERSISTENT,
	/* A FLUSH's types, and its levels. */
	VB_FLUSH_GLOBAL = 1,
	VB_FLUSH_PERSISTENT = 2,
	VB_FLUSH_RANGE = 0,
	VB_FLUSH_MR = 1,
};

typedef void vb_flush_builder(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
			      uint8_t type, uint8_t level);

/* Where `wr_flush` is. Only a QP that was made with VB_QP_EX_WITH_FLUSH is sure to have it. */
static inline vb_flush_builder **vb_flush_builder_of(struct ibv_qp_ex *qp)
{
	return (vb_flush_builder **)((char *)qp + offsetof(struct ibv_qp_ex, wr_atomic_write) +
				     sizeof(qp->wr_atomic_write));
}

/*
 * Ours, among the optional access flags, which a provider may ignore. The library has mapped the
 * region's pages from a descriptor, and the provider is to unmap them when the region ends.
 */
enum {
	VB_ACCESS_OWNS_MAPPING = 1 << 29
};
