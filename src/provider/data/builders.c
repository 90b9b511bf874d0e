/* The ibv_wr_* calls, which build a batch of requests in the send queue. */
#include "provider/data/builders.h"

#include "base/explain.h"
#include "provider/data/progress.h"
#include "provider/data/wqe.h"
#include "transport/flush.h"
#include "transport/words.h"

/* Each flag of enum ibv_qp_create_send_ops_flags is the bit of its opcode, but for these two. */
static uint64_t opcodes_in(uint64_t send_ops)
{
	uint64_t atomic_write = send_ops & IBV_QP_EX_WITH_ATOMIC_WRITE;
	uint64_t flush = send_ops & VB_QP_EX_WITH_FLUSH;

	return (send_ops ^ atomic_write ^ flush) | (atomic_write ? 1U << IBV_WR_ATOMIC_WRITE : 0) |
	       (flush ? 1U << VB_WR_FLUSH : 0);
}

bool vb_builders_exist(enum ibv_qp_type type, uint64_t send_ops)
{
	if (send_ops >= 2 * (uint64_t)IBV_QP_EX_WITH_ATOMIC_WRITE)
		return false;
	for (uint64_t opcodes = opcodes_in(send_ops); opcodes; opcodes &= opcodes - 1) {
		if (!vb_operation_allowed((unsigned)__builtin_ctzll(opcodes), type))
			return false;
	}
	return true;
}

static struct vb_soft_qp *qp_of(struct ibv_qp_ex *extended)
{
	return vb_soft_qp(&extended->qp_base);
}

/* The first error stands, and later calls do nothing. */
static void note(struct vb_batch *batch, int err)
{
	if (vb_likely(!err))
		return;
	if (!batch->err)
		batch->err = err;
	batch->wqe = batch->dataless = NULL;
}

VB_COLD static int refuse_unaddressed(void)
{
	return vb_refuse(EINVAL, "a request lacks its ibv_wr_set_ud_addr or ibv_wr_set_xrc_srqn");
}

VB_COLD static void refuse_builder(struct vb_soft_qp *qp, enum ibv_wr_opcode opcode)
{
	struct vb_batch *batch = &qp->batch;

	if (batch->err)
		return;
	if (batch->lacks_address)
		note(batch, refuse_unaddressed());
	else if (qp->builder_opcodes >> opcode & 1)
		note(batch, vb_wqe_refuse(qp, opcode, qp->extended.wr_flags));
	else
		note(batch, vb_refuse(EINVAL, "%s is not in the QP's send_ops_flags",
				      vb_word_for_opcode(opcode)));
}

/* With the requester's lock. */
VB_INLINE void open_batch(struct vb_soft_qp *qp)
{
	qp->batch.thread = vb_this_thread();
	qp->batch.end = vb_sq_posted(&qp->requester.qp->sq);
	qp->batch.err = 0;
}

VB_INLINE void close_batch(struct vb_batch *batch)
{
	*batch = (struct vb_batch){ .err = EINVAL };
}

VB_APART static void start_after_waiting(struct vb_soft_qp *qp, bool has_lock)
{
	if (has_lock)
		vb_biased_unlock(&qp->requester.lock);

	int err = vb_batch_lock_to_post(&qp->batch, &qp->requester.lock);

	if (err)
		note(&qp->batch, err);
	else
		open_batch(qp);
	vb_biased_unlock(&qp->requester.lock);
}

/* Whatever has to wait is out of line, so that the usual case needs no stack frame. */
static void start(struct ibv_qp_ex *extended)
{
	struct vb_soft_qp *qp = qp_of(extended);

	if (vb_unlikely(!vb_biased_try_lock(&qp->requester.lock))) {
		start_after_waiting(qp, false);
	} else if (vb_unlikely(qp->batch.thread)) {
		start_after_waiting(qp, true);
	} else {
		open_batch(qp);
		vb_biased_unlock(&qp->requester.lock);
	}
}

VB_COLD static int refuse_batch(const struct vb_batch *batch)
{
	if (!batch->thread)
		return vb_refuse(EINVAL, "no batch is open: ibv_wr_start comes first");
	return batch->err ? batch->err : batch->lacks_address ? refuse_unaddressed() : 0;
}

/* A failed or empty batch leaves the position alone, which is not ours on a tag-matching SRQ. */
VB_COLD static int complete_nothing(struct vb_soft_qp *qp)
{
	int err = refuse_batch(&qp->batch);

	if (!err && qp->batch.wqe)
		err = vb_refuse(EINVAL, "the QP was moved to RESET after ibv_wr_start");
	close_batch(&qp->batch);
	vb_progress_run_and_unlock(qp);
	return err;
}

VB_APART static int queue_batch(struct vb_soft_qp *qp)
{
	vb_sq_publish(&qp->requester.qp->sq, qp->batch.end);
	close_batch(&qp->batch);
	vb_progress_run_and_unlock(qp);
	return 0;
}

/* With the requester's lock, which it releases. */
VB_INLINE int post_batch(struct vb_soft_qp *qp)
{
	struct vb_batch *batch = &qp->batch;
	const struct vb_send_wqe *last = batch->wqe;

	if (vb_unlikely(!last || batch->err || batch->lacks_address || batch->was_reset))
		return complete_nothing(qp);
	if (last->opcode == IBV_WR_RDMA_WRITE)
		vb_shortcut_foresee_write(&qp->requester.shortcut, last->remote.rkey,
					  last->remote.address);

	const struct vb_brief brief = vb_brief_of(last);

	if (batch->end - vb_sq_posted(&qp->requester.qp->sq) != 1 ||
	    !vb_shortcut_post(&qp->requester, &brief))
		return queue_batch(qp);
	close_batch(batch);
	vb_biased_unlock(&qp->requester.lock);
	return 0;
}

VB_APART static int complete_after_waiting(struct vb_soft_qp *qp)
{
	vb_biased_lock(&qp->requester.lock);
	return post_batch(qp);
}

VB_FLAT static int complete(struct ibv_qp_ex *extended)
{
	struct vb_soft_qp *qp = qp_of(extended);

	return vb_likely(vb_biased_try_lock(&qp->requester.lock)) ? post_batch(qp)
								  : complete_after_waiting(qp);
}

static void abandon(struct ibv_qp_ex *extended)
{
	struct vb_soft_qp *qp = qp_of(extended);

	vb_biased_lock(&qp->requester.lock);
	close_batch(&qp->batch);
	vb_biased_unlock(&qp->requester.lock);
}

/* The new request, or NULL if the batch has failed. */
VB_INLINE struct vb_send_wqe *begin(struct ibv_qp_ex *extended, enum ibv_wr_opcode opcode,
				    uint32_t immediate)
{
	struct vb_soft_qp *qp = qp_of(extended);
	struct vb_batch *batch = &qp->batch;
	struct vb_send_wqe *wqe;

	if (vb_unlikely(batch->err || batch->lacks_address ||
			!(qp->builder_opcodes >> opcode & 1) ||
			!vb_wqe_may_begin(qp, batch->end, opcode, extended->wr_flags))) {
		refuse_builder(qp, opcode);
		return NULL;
	}
	wqe = vb_wqe_start(qp, batch->end++, opcode, extended->wr_id, extended->wr_flags);
	wqe->immediate = immediate;
	batch->lacks_address = qp->addressed_opcodes >> opcode & 1;
	return batch->wqe = batch->dataless = wqe;
}

VB_INLINE void begin_remote(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, uint32_t immediate,
			    uint32_t rkey, uint64_t address, uint64_t operand, uint64_t swap)
{
	struct vb_send_wqe *wqe = begin(qp, opcode, immediate);

	if (vb_likely(wqe))
		vb_wqe_set_remote(wqe, rkey, address, operand, swap);
}

static void compare_and_swap(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
			     uint64_t compare, uint64_t swap)
{
	begin_remote(qp, IBV_WR_ATOMIC_CMP_AND_SWP, 0, rkey, address, compare, swap);
}

static void fetch_and_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin_remote(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, rkey, address, add, 0);
}

static void atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *bytes)
{
	struct vb_send_wqe *wqe = begin(qp, IBV_WR_ATOMIC_WRITE, 0);

	if (!wqe)
		return;
	vb_wqe_set_atomic_write(wqe, rkey, address, bytes);
	qp_of(qp)->batch.dataless = NULL;
}

static void flush(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
		  uint8_t type, uint8_t level)
{
	struct vb_batch *batch = &qp_of(qp)->batch;

	begin_remote(qp, (enum ibv_wr_opcode)VB_WR_FLUSH, 0, rkey, address, length,
		     vb_flush_terms(type, level));
	batch->dataless = NULL;
	if (!batch->err &&
	    (!type || type > (VB_FLUSH_GLOBAL | VB_FLUSH_PERSISTENT) || level > VB_FLUSH_MR ||
	     (level == VB_FLUSH_RANGE && length > UINT32_MAX)))
		note(batch, vb_refuse(EINVAL, "a FLUSH takes a known type and level, and a range "
					      "below 4 GiB"));
}

static void rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin_remote(qp, IBV_WR_RDMA_READ, 0, rkey, address, 0, 0);
}

static void rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin_remote(qp, IBV_WR_RDMA_WRITE, 0, rkey, address, 0, 0);
}

static void rdma_write_immediate(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				 __be32 immediate)
{
	begin_remote(qp, IBV_WR_RDMA_WRITE_WITH_IMM, immediate, rkey, address, 0, 0);
}

static void send_plain(struct ibv_qp_ex *qp)
{
	begin(qp, IBV_WR_SEND, 0);
}

static void send_immediate(struct ibv_qp_ex *qp, __be32 immediate)
{
	begin(qp, IBV_WR_SEND_WITH_IMM, immediate);
}

static void send_invalidate(struct ibv_qp_ex *qp, uint32_t rkey)
{
	begin(qp, IBV_WR_SEND_WITH_INV, rkey);
}

static void send_tso(struct ibv_qp_ex *extended, void *header, uint16_t header_size, uint16_t mss)
{
	struct vb_soft_qp *qp = qp_of(extended);
	struct vb_send_wqe *wqe = begin(extended, IBV_WR_TSO, 0);

	if (wqe)
		note(&qp->batch, vb_wqe_set_tso(qp, wqe, header, header_size, mss));
}

static void local_invalidate(struct ibv_qp_ex *qp, uint32_t rkey)
{
	begin(qp, IBV_WR_LOCAL_INV, rkey);
}

static void bind_window(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
			const struct ibv_mw_bind_info *info)
{
	struct vb_send_wqe *wqe = begin(qp, IBV_WR_BIND_MW, 0);

	if (wqe)
		note(&qp_of(qp)->batch, vb_wqe_set_bind(wqe, mw, IBV_MW_TYPE_2, rkey, info));
}

VB_COLD static void refuse_data(struct vb_batch *batch)
{
	if (!batch->err)
		note(batch,
		     vb_refuse(EINVAL, "data is set once, after the call that begins a request"));
}

/*
 * The request that a data setter applies to, or NULL. SGEs and inline bytes lie in the same place,
 * so even an empty setter uses up the request's one turn.
 */
VB_INLINE struct vb_send_wqe *to_fill(struct vb_batch *batch)
{
	struct vb_send_wqe *wqe = batch->dataless;

	if (vb_unlikely(!wqe))
		refuse_data(batch);
	batch->dataless = NULL;
	return wqe;
}

VB_INLINE void fill_with_sges(struct vb_soft_qp *qp, const struct ibv_sge *sges, size_t count)
{
	struct vb_send_wqe *wqe = to_fill(&qp->batch);

	if (vb_likely(wqe))
		note(&qp->batch, vb_wqe_set_sges(qp, wqe, sges, count));
}

static void set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
	fill_with_sges(qp_of(qp), sges, count);
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	fill_with_sges(qp_of(qp), &(struct ibv_sge){ address, length, lkey }, 1);
}

static void set_inline_list(struct ibv_qp_ex *extended, size_t count,
			    const struct ibv_data_buf *buffers)
{
	struct vb_soft_qp *qp = qp_of(extended);
	struct vb_send_wqe *wqe = to_fill(&qp->batch);
	int err = 0;

	for (size_t i = 0; wqe && !err && i < count; i++)
		err = vb_wqe_add_inline(qp, wqe, buffers[i].addr, buffers[i].length);
	note(&qp->batch, err);
}

static void set_inline(struct ibv_qp_ex *qp, void *bytes, size_t length)
{
	set_inline_list(qp, 1, &(struct ibv_data_buf){ bytes, length });
}

/* The request that an address setter for this type of QP applies to, or NULL. */
static struct vb_send_wqe *to_address(struct ibv_qp_ex *qp, enum ibv_qp_type type)
{
	struct vb_batch *batch = &qp_of(qp)->batch;

	if (!batch->err && (!batch->wqe || qp->qp_base.qp_type != type))
		note(batch, vb_refuse(EINVAL, "no request of this QP takes such an address"));
	batch->lacks_address = false;
	return batch->wqe;
}

static void set_ud_address(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct vb_send_wqe *wqe = to_address(qp, IBV_QPT_UD);

	if (wqe)
		note(&qp_of(qp)->batch, vb_wqe_set_destination(wqe, ah, qpn, qkey));
}

static void set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t srqn)
{
	struct vb_send_wqe *wqe = to_address(qp, IBV_QPT_XRC_SEND);

	if (wqe)
		wqe->srqn = srqn;
}

/* Builders that the program did not ask for exist too: they fail the batch, not the program. */
void vb_builders_install(struct vb_soft_qp *qp, uint64_t send_ops)
{
	struct ibv_qp_ex *table = &qp->extended;
	enum ibv_qp_type type = qp->requester.qp->type;
	bool names_its_target = type == IBV_QPT_UD || type == IBV_QPT_XRC_SEND;

	qp->builder_opcodes = (uint32_t)opcodes_in(send_ops);
	for (unsigned opcode = 0; names_its_target && opcode < VB_OPCODES; opcode++)
		qp->addressed_opcodes |= (uint32_t)!vb_operations[opcode].is_local << opcode;
	close_batch(&qp->batch);
	table->wr_start = start;
	table->wr_complete = complete;
	table->wr_abort = abandon;
	table->wr_atomic_cmp_swp = compare_and_swap;
	table->wr_atomic_fetch_add = fetch_and_add;
	table->wr_atomic_write = atomic_write;
	*vb_flush_builder_of(table) = flush;
	table->wr_bind_mw = bind_window;
	table->wr_local_inv = local_invalidate;
	table->wr_rdma_read = rdma_read;
	table->wr_rdma_write = rdma_write;
	table->wr_rdma_write_imm = rdma_write_immediate;
	table->wr_send = send_plain;
	table->wr_send_imm = send_immediate;
	table->wr_send_inv = send_invalidate;
	table->wr_send_tso = send_tso;
	table->wr_set_ud_addr = set_ud_address;
	table->wr_set_xrc_srqn = set_xrc_srqn;
	table->wr_set_inline_data = set_inline;
	table->wr_set_inline_data_list = set_inline_list;
	table->wr_set_sge = set_sge;
	table->wr_set_sge_list = set_sge_list;
}

struct ibv_qp_ex *vb_qp_to_qp_ex(struct ibv_qp *qp)
{
	struct ibv_qp_ex *extended = &vb_soft_qp(qp)->extended;

	return extended->wr_start ? extended
				  : vb_null(vb_refuse(EOPNOTSUPP,
						      "the QP was created without send_ops_flags"));
}
