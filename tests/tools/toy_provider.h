/*
 * The least that a provider can be: one device, "toy0", whose QPs do RDMA WRITEs to their own
 * process. It tells the layers nothing, and leaves most operations to their defaults.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/provider.h"

enum {
	TOY_DEPTH = 8
};

struct toy_cq {
	struct ibv_cq_ex verbs;
	struct ibv_wc entries[TOY_DEPTH];
	unsigned head, tail;
};

struct toy_qp {
	struct ibv_qp_ex verbs;
	bool has_failed;
	struct ibv_send_wr batch[TOY_DEPTH];
	struct ibv_sge sges[TOY_DEPTH];
	unsigned count;
};

/* A region's key is its place here, so keys and addresses are used again at once. */
static struct ibv_mr toy_regions[4];

static void toy_close(struct ibv_context *context)
{
	free(vb_container_of(context, struct vb_context, verbs.context));
}

static int toy_query_gid(struct ibv_context *context VB_UNUSED, uint32_t port VB_UNUSED,
			 uint32_t index VB_UNUSED, struct ibv_gid_entry *entry)
{
	*entry = (struct ibv_gid_entry){ 0 };
	return 0;
}

static struct ibv_pd *toy_alloc_pd(struct ibv_context *context VB_UNUSED)
{
	return calloc(1, sizeof(struct ibv_pd));
}

static int toy_dealloc_pd(struct ibv_pd *pd)
{
	free(pd);
	return 0;
}

static struct ibv_mr *toy_reg_mr(struct ibv_pd *pd, void *address, size_t length,
				 uint64_t iova VB_UNUSED, unsigned access VB_UNUSED)
{
	for (uint32_t key = 1; key < VB_COUNT(toy_regions); key++) {
		if (toy_regions[key].length)
			continue;
		toy_regions[key] = (struct ibv_mr){ pd->context, pd, address, length, 0, key, key };
		return &toy_regions[key];
	}
	return vb_null(ENOMEM);
}

static int toy_dereg_mr(struct ibv_mr *mr)
{
	mr->length = 0;
	return 0;
}

static struct ibv_cq_ex *toy_create_cq(struct ibv_context *context VB_UNUSED,
				       const struct ibv_cq_init_attr_ex *attr VB_UNUSED)
{
	struct toy_cq *cq = calloc(1, sizeof(*cq));

	if (cq)
		cq->verbs.cqe = TOY_DEPTH;
	return (struct ibv_cq_ex *)cq;
}

static int toy_destroy_cq(struct ibv_cq *cq)
{
	free(cq);
	return 0;
}

static int toy_poll_cq(struct ibv_cq *verbs, int count, struct ibv_wc *wc)
{
	struct toy_cq *cq = (struct toy_cq *)verbs;
	int taken = 0;

	while (taken < count && cq->head != cq->tail)
		wc[taken++] = cq->entries[cq->head++ % TOY_DEPTH];
	return taken;
}

static enum ibv_wc_status toy_execute(const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;

	if (sge->lkey >= VB_COUNT(toy_regions) || !toy_regions[sge->lkey].length)
		return IBV_WC_LOC_PROT_ERR;
	if (wr->opcode != IBV_WR_RDMA_WRITE)
		return IBV_WC_LOC_QP_OP_ERR;
	memcpy((void *)(uintptr_t)wr->wr.rdma.remote_addr, (void *)(uintptr_t)sge->addr,
	       sge->length);
	return IBV_WC_SUCCESS;
}

static int toy_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr,
			 struct ibv_send_wr **bad_wr VB_UNUSED)
{
	struct toy_cq *cq = (struct toy_cq *)verbs->send_cq;
	struct toy_qp *qp = (struct toy_qp *)verbs;

	for (; wr; wr = wr->next) {
		enum ibv_wc_status status = qp->has_failed ? IBV_WC_WR_FLUSH_ERR : toy_execute(wr);

		qp->has_failed = status;
		cq->entries[cq->tail++ % TOY_DEPTH] = (struct ibv_wc){ .wr_id = wr->wr_id,
								       .status = status,
								       .opcode = IBV_WC_RDMA_WRITE,
								       .qp_num = verbs->qp_num };
	}
	return 0;
}

static void toy_wr_start(struct ibv_qp_ex *verbs)
{
	((struct toy_qp *)verbs)->count = 0;
}

static struct ibv_send_wr *toy_begin(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode)
{
	struct toy_qp *qp = (struct toy_qp *)verbs;

	qp->batch[qp->count] = (struct ibv_send_wr){ .wr_id = verbs->wr_id,
						     .sg_list = &qp->sges[qp->count],
						     .opcode = opcode };
	return &qp->batch[qp->count++];
}

static void toy_wr_send(struct ibv_qp_ex *qp)
{
	toy_begin(qp, IBV_WR_SEND);
}

static void toy_wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey VB_UNUSED, uint64_t address)
{
	toy_begin(qp, IBV_WR_RDMA_WRITE)->wr.rdma.remote_addr = address;
}

static void toy_wr_set_sge_list(struct ibv_qp_ex *verbs, size_t count VB_UNUSED,
				const struct ibv_sge *sges)
{
	struct toy_qp *qp = (struct toy_qp *)verbs;

	qp->sges[qp->count - 1] = *sges;
}

static int toy_wr_complete(struct ibv_qp_ex *verbs)
{
	struct toy_qp *qp = (struct toy_qp *)verbs;

	for (unsigned i = 0; i < qp->count; i++)
		toy_post_send(&verbs->qp_base, &qp->batch[i], NULL);
	return 0;
}

/* A QP with no send queue has a function of its own, as real providers' objects do. */
static int toy_wr_refuse(struct ibv_qp_ex *qp VB_UNUSED)
{
	return ENOSPC;
}

static struct ibv_qp *toy_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	static uint32_t last_number;
	struct toy_qp *qp = calloc(1, sizeof(*qp));

	if (!qp)
		return NULL;
	qp->verbs = (struct ibv_qp_ex){
		.qp_base = { .context = context,
			     .send_cq = attr->send_cq,
			     .qp_num = ++last_number },
		.wr_start = toy_wr_start,
		.wr_abort = toy_wr_start,
		.wr_send = toy_wr_send,
		.wr_rdma_write = toy_wr_rdma_write,
		.wr_set_sge_list = toy_wr_set_sge_list,
		.wr_complete = attr->cap.max_send_wr ? toy_wr_complete : toy_wr_refuse,
	};
	return &qp->verbs.qp_base;
}

static struct ibv_qp_ex *toy_qp_to_qp_ex(struct ibv_qp *qp)
{
	return (struct ibv_qp_ex *)qp;
}

static int toy_modify_qp(struct ibv_qp *qp VB_UNUSED, struct ibv_qp_attr *attr VB_UNUSED,
			 int mask VB_UNUSED)
{
	return 0;
}

static int toy_destroy_qp(struct ibv_qp *qp)
{
	free(qp);
	return 0;
}

static const struct vb_ops toy_ops = {
	.close_context = toy_close,
	.query_gid = toy_query_gid,
	.alloc_pd = toy_alloc_pd,
	.dealloc_pd = toy_dealloc_pd,
	.reg_mr = toy_reg_mr,
	.dereg_mr = toy_dereg_mr,
	.create_cq = toy_create_cq,
	.destroy_cq = toy_destroy_cq,
	.poll_cq = toy_poll_cq,
	.create_qp = toy_create_qp,
	.qp_to_qp_ex = toy_qp_to_qp_ex,
	.modify_qp = toy_modify_qp,
	.destroy_qp = toy_destroy_qp,
	.post_send = toy_post_send,
};

static struct vb_context *toy_open(struct vb_device *device VB_UNUSED)
{
	struct vb_context *context = calloc(1, sizeof(*context));

	if (context) {
		context->ops = &toy_ops;
		context->verbs.context.cmd_fd = context->verbs.context.async_fd = -1;
		context->verbs.context.num_comp_vectors = 1;
	}
	return context;
}

static int toy_list(struct vb_device **devices);

static const struct vb_provider toy_provider = { .list_devices = toy_list,
						 .open_context = toy_open };

static int toy_list(struct vb_device **devices)
{
	static struct vb_device device = { .verbs.name = "toy0", .provider = &toy_provider };

	*devices = &device;
	return 1;
}
