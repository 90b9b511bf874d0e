/* Replaces the requests that `complete:` rules strike, and follows them to their completions. */
#include "fault/completions.h"

#include <stdlib.h>

#include "base/foreign.h"
#include "base/list.h"
#include "fault/plan.h"

/* It wraps round the address space, so it is outside every region whichever has this key. */
static const struct ibv_sge nowhere = { .addr = UINT64_MAX - 3, .length = 8, .lkey = 0xffffff00 };

enum stage {
	AWAITS_DATA = 1, /* in an open batch, before its ibv_wr_set_*() call */
	BUILT = 2,
	POSTED = 4,
};

struct replaced {
	struct vb_list node;
	const struct ibv_qp *qp;
	const struct ibv_cq *cq;
	uint32_t qp_num;
	uint64_t wr_id;
	enum ibv_wc_status status;
	enum stage stage;
};

/* Oldest first. It is short, because each request in it fails its QP. */
static struct vb_list requests = VB_LIST_INIT(requests);
struct vb_spinlock vb_completions_lock = VB_SPINLOCK(VB_RANK_LEAF);

static struct replaced *replaced_at(struct vb_list *node)
{
	return vb_container_of(node, struct replaced, node);
}

static struct vb_fault *rule_that_strikes(const struct ibv_qp *qp, enum ibv_wr_opcode opcode)
{
	const struct vb_occasion occasion = { .call = VB_ANY,
					      .device = vb_context_device_number(qp->context),
					      .qpn = qp->qp_num,
					      .opcodes = vb_opcode_bit(opcode) };
	struct vb_fault *first = NULL;

	/* These never leave the device. */
	if (opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV)
		return NULL;
	vb_for_each_fault(fault)
	{
		if (fault->rule.kind == VB_FAULT_COMPLETE && vb_fault_strikes(fault, &occasion) &&
		    !first)
			first = fault;
	}
	return first;
}

/* Returns whether the request is to be replaced, and if so starts to follow it. */
static bool strikes(const struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint64_t wr_id,
		    enum stage stage)
{
	struct vb_fault *fault = vb_faults_are_on() ? rule_that_strikes(qp, opcode) : NULL;
	struct replaced *request = fault ? malloc(sizeof(*request)) : NULL;

	if (!request)
		return false;
	*request = (struct replaced){ .qp = qp,
				      .cq = qp->send_cq,
				      .qp_num = qp->qp_num,
				      .wr_id = wr_id,
				      .status = fault->rule.status,
				      .stage = stage };
	vb_spin_lock(&vb_completions_lock);
	vb_list_append(&requests, &request->node);
	vb_spin_unlock(&vb_completions_lock);
	vb_fault_announce(fault, "a request of QP %#x fails", qp->qp_num);
	return true;
}

/* Moves the QP's requests that are at any of `stages` to `next`, or with 0 forgets them. */
static bool advance(const struct ibv_qp *qp, unsigned stages, enum stage next)
{
	bool found = false;

	if (!vb_faults_are_on())
		return false;
	vb_spin_lock(&vb_completions_lock);
	vb_list_for_each(node, &requests) {
		struct replaced *request = replaced_at(node);

		if (request->qp != qp || !(request->stage & stages))
			continue;
		found = true;
		request->stage = next;
		if (!next) {
			vb_list_remove(&request->node);
			free(request);
		}
	}
	vb_spin_unlock(&vb_completions_lock);
	return found;
}

void vb_completions_forget(const struct ibv_qp *qp)
{
	advance(qp, AWAITS_DATA | BUILT | POSTED, 0);
}

static void end_post(const struct ibv_qp *qp, bool was_posted)
{
	advance(qp, AWAITS_DATA | BUILT, was_posted ? POSTED : 0);
}

/* One at a time and from a copy, because the program's list is not ours to change. */
int vb_completions_post(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	for (; wr; wr = wr->next) {
		struct ibv_send_wr copy = *wr, *refused;
		struct ibv_sge sge = nowhere;
		bool is_replaced = strikes(qp, wr->opcode, wr->wr_id, BUILT);

		copy.next = NULL;
		if (is_replaced) {
			copy.opcode = IBV_WR_SEND;
			copy.send_flags = IBV_SEND_SIGNALED;
			copy.sg_list = &sge;
			copy.num_sge = 1;
		}

		int err = vb_below(qp->context, VB_LAYER_FAULT)->post_send(qp, &copy, &refused);

		if (is_replaced)
			end_post(qp, !err);
		if (err) {
			*bad_wr = wr;
			return err;
		}
	}
	return 0;
}

static const struct vb_object_ops *below(struct ibv_qp_ex *qp)
{
	return vb_object_below(qp->qp_base.context, VB_LAYER_FAULT, qp);
}

#define BUILDER(name, opcode, parameters, arguments)                       \
	static void name parameters                                        \
	{                                                                  \
		if (strikes(&qp->qp_base, opcode, qp->wr_id, AWAITS_DATA)) \
			below(qp)->wr_send(qp);                            \
		else                                                       \
			below(qp)->name arguments;                         \
	}

#define SETTER(name, parameters, arguments)                          \
	static void name parameters                                  \
	{                                                            \
		if (advance(&qp->qp_base, AWAITS_DATA, BUILT))       \
			below(qp)->wr_set_sge_list(qp, 1, &nowhere); \
		else                                                 \
			below(qp)->name arguments;                   \
	}

/* clang-format off */
BUILDER(wr_atomic_cmp_swp, IBV_WR_ATOMIC_CMP_AND_SWP,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at, uint64_t compare, uint64_t swap),
	(qp, key, at, compare, swap))
BUILDER(wr_atomic_fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at, uint64_t add), (qp, key, at, add))
BUILDER(wr_rdma_read, IBV_WR_RDMA_READ,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at), (qp, key, at))
BUILDER(wr_rdma_write, IBV_WR_RDMA_WRITE,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at), (qp, key, at))
BUILDER(wr_rdma_write_imm, IBV_WR_RDMA_WRITE_WITH_IMM,
	(struct ibv_qp_ex *qp, uint32_t key, uint64_t at, __be32 data), (qp, key, at, data))
BUILDER(wr_send_imm, IBV_WR_SEND_WITH_IMM, (struct ibv_qp_ex *qp, __be32 data), (qp, data))
BUILDER(wr_send_inv, IBV_WR_SEND_WITH_INV, (struct ibv_qp_ex *qp, uint32_t key), (qp, key))
BUILDER(wr_send_tso, IBV_WR_TSO,
	(struct ibv_qp_ex *qp, void *header, uint16_t size, uint16_t mss), (qp, header, size, mss))
SETTER(wr_set_sge, (struct ibv_qp_ex *qp, uint32_t key, uint64_t at, uint32_t length),
       (qp, key, at, length))
SETTER(wr_set_sge_list, (struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges),
       (qp, count, sges))
SETTER(wr_set_inline_data, (struct ibv_qp_ex *qp, void *bytes, size_t length), (qp, bytes, length))
SETTER(wr_set_inline_data_list,
       (struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *buffers),
       (qp, count, buffers))
/* clang-format on */

/* Only its data need be replaced. */
static void wr_send(struct ibv_qp_ex *qp)
{
	strikes(&qp->qp_base, IBV_WR_SEND, qp->wr_id, AWAITS_DATA);
	below(qp)->wr_send(qp);
}

/* It carries its data, so no ibv_wr_set_*() call follows. */
static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t key, uint64_t at, const void *bytes)
{
	if (strikes(&qp->qp_base, IBV_WR_ATOMIC_WRITE, qp->wr_id, BUILT)) {
		below(qp)->wr_send(qp);
		below(qp)->wr_set_sge_list(qp, 1, &nowhere);
	} else {
		below(qp)->wr_atomic_write(qp, key, at, bytes);
	}
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	end_post(&qp->qp_base, false);
	below(qp)->wr_abort(qp);
}

void vb_completions_end_batch(struct ibv_qp_ex *qp, bool was_posted)
{
	if (vb_completions_are_needed(qp->qp_base.context))
		end_post(&qp->qp_base, was_posted);
}

const struct vb_object_ops vb_completions_builders = {
	.wr_atomic_cmp_swp = wr_atomic_cmp_swp,
	.wr_atomic_fetch_add = wr_atomic_fetch_add,
	.wr_atomic_write = wr_atomic_write,
	.wr_rdma_read = wr_rdma_read,
	.wr_rdma_write = wr_rdma_write,
	.wr_rdma_write_imm = wr_rdma_write_imm,
	.wr_send = wr_send,
	.wr_send_imm = wr_send_imm,
	.wr_send_inv = wr_send_inv,
	.wr_send_tso = wr_send_tso,
	.wr_set_sge = wr_set_sge,
	.wr_set_sge_list = wr_set_sge_list,
	.wr_set_inline_data = wr_set_inline_data,
	.wr_set_inline_data_list = wr_set_inline_data_list,
	.wr_abort = wr_abort,
};

enum ibv_wc_status vb_completions_status(const struct ibv_cq *cq, uint32_t qp_num, uint64_t wr_id,
					 enum ibv_wc_status status)
{
	struct replaced *found = NULL;

	vb_spin_lock(&vb_completions_lock);
	for (struct vb_list *node = requests.next; !found && node != &requests; node = node->next) {
		struct replaced *request = replaced_at(node);

		if (request->cq == cq && request->qp_num == qp_num && request->wr_id == wr_id)
			found = request;
	}
	if (found)
		vb_list_remove(&found->node);
	vb_spin_unlock(&vb_completions_lock);
	/* With any other status, the QP had failed before this request's turn. */
	if (found && vb_status_may_blame_lkey(status))
		status = found->status;
	free(found);
	return status;
}
