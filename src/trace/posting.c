/*
 * A request is recorded before it is passed on, because another thread may poll its completion and
 * free it before the post returns. Those that are then refused are taken back.
 */
#include "trace/posting.h"

#include <stdlib.h>

#include "base/lifecycle.h"
#include "fabric/stats.h"
#include "trace/layer.h"

static void count(struct ibv_context *context, unsigned opcode, int requests, uint64_t bytes)
{
	if (!vb_insight_of(context)->tells_of_requests)
		vb_stats_count(context->device->name, opcode, requests, bytes);
}

static void record(struct ibv_qp *qp, const struct vb_trace_event *post)
{
	vb_trace(post);
	count(qp->context, post->code, 1, post->length);
}

static void record_refusal(enum vb_trace_kind kind, struct ibv_context *context, uint32_t qpn,
			   uint32_t refused, int err)
{
	struct vb_trace_event event = vb_trace_event_of(kind, context, qpn);

	event.count = refused;
	event.status = (uint8_t)err;
	vb_trace(&event);
}

static uint64_t length_of(const struct ibv_sge *sges, size_t count)
{
	/* No device takes more, so a longer list is a mistake, and may not be there to be read. */
	enum {
		MOST_SGES = 1024
	};
	uint64_t length = 0;

	for (size_t i = 0; sges && count <= MOST_SGES && i < count; i++)
		length += sges[i].length;
	return length;
}

static struct vb_trace_event describe(struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	struct vb_trace_event post = vb_trace_event_of(VB_TRACE_POST, qp->context, qp->qp_num);
	enum vb_traffic_kind kind = vb_stats_kind_of(wr->opcode);

	post.code = (uint8_t)wr->opcode;
	post.wr_id = wr->wr_id;
	if (kind != VB_TRAFFIC_KINDS)
		post.length = length_of(wr->sg_list, (size_t)wr->num_sge);
	if (kind == VB_TRAFFIC_ATOMIC) {
		post.address = wr->wr.atomic.remote_addr;
		post.key = wr->wr.atomic.rkey;
	} else if (kind == VB_TRAFFIC_WRITE || kind == VB_TRAFFIC_READ) {
		post.address = wr->wr.rdma.remote_addr;
		post.key = wr->wr.rdma.rkey;
	}
	return post;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	for (const struct ibv_send_wr *each = wr; each; each = each->next) {
		const struct vb_trace_event post = describe(qp, each);

		record(qp, &post);
	}

	int err = vb_trace_below(qp->context)->post_send(qp, wr, bad_wr);
	uint32_t refused = 0;

	if (vb_likely(!err))
		return 0;
	for (const struct ibv_send_wr *each = bad_wr ? *bad_wr : wr; each; each = each->next) {
		count(qp->context, each->opcode, -1, describe(qp, each).length);
		refused++;
	}
	record_refusal(VB_TRACE_REFUSED, qp->context, qp->qp_num, refused, err);
	return err;
}

static void record_receives(struct ibv_context *context, uint32_t qpn, const struct ibv_recv_wr *wr)
{
	struct vb_trace_event post = vb_trace_event_of(VB_TRACE_POST_RECEIVE, context, qpn);

	for (; wr; wr = wr->next) {
		post.wr_id = wr->wr_id;
		post.length = length_of(wr->sg_list, (size_t)wr->num_sge);
		vb_trace(&post);
	}
}

static int after_receives(struct ibv_context *context, uint32_t qpn, struct ibv_recv_wr **bad_wr,
			  int err)
{
	uint32_t refused = 0;

	if (vb_likely(!err))
		return 0;
	for (const struct ibv_recv_wr *each = bad_wr ? *bad_wr : NULL; each; each = each->next)
		refused++;
	record_refusal(VB_TRACE_RECEIVES_REFUSED, context, qpn, refused, err);
	return err;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	record_receives(qp->context, qp->qp_num, wr);
	return after_receives(qp->context, qp->qp_num, bad_wr,
			      vb_trace_below(qp->context)->post_recv(qp, wr, bad_wr));
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	record_receives(srq->context, 0, wr);
	return after_receives(srq->context, 0, bad_wr,
			      vb_trace_below(srq->context)->post_srq_recv(srq, wr, bad_wr));
}

void vb_trace_install_posting(struct vb_ops *ops)
{
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->post_srq_recv = post_srq_recv;
}

/* The requests that a QP's builders have made since ibv_wr_start(). One thread builds at a time. */
struct vb_trace_batch {
	struct vb_hash_entry by_qp;
	size_t count, room;
	struct built {
		uint64_t wr_id, length, address;
		uint32_t key;
		uint8_t opcode;
	} * requests;
};

static struct vb_spinlock batches_lock = VB_SPINLOCK(VB_RANK_TRACE);
static struct vb_hash_table batches;

struct vb_trace_batch *vb_trace_batch_of(const struct ibv_qp *qp)
{
	vb_spin_lock(&batches_lock);

	struct vb_hash_entry *entry = vb_hash_find(&batches, (uintptr_t)qp);

	vb_spin_unlock(&batches_lock);
	return entry ? vb_container_of(entry, struct vb_trace_batch, by_qp) : NULL;
}

static const struct vb_object_ops *builders_below(struct ibv_qp_ex *qp)
{
	return vb_object_below(qp->qp_base.context, VB_LAYER_TRACE, qp);
}

/* Without memory the request goes unrecorded. */
static const struct vb_object_ops *build(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode,
					 uint32_t rkey, uint64_t address)
{
	struct vb_trace_batch *batch = vb_trace_batch_of(&qp->qp_base);

	if (batch->count == batch->room) {
		struct built *more =
			reallocarray(batch->requests, 2 * batch->room + 1, sizeof(*more));

		if (!more)
			return builders_below(qp);
		batch->requests = more;
		batch->room = 2 * batch->room + 1;
	}
	batch->requests[batch->count++] =
		(struct built){ qp->wr_id, opcode == IBV_WR_ATOMIC_WRITE ? sizeof(uint64_t) : 0,
				address, rkey, opcode };
	return builders_below(qp);
}

static const struct vb_object_ops *give_length(struct ibv_qp_ex *qp, uint64_t length)
{
	struct vb_trace_batch *batch = vb_trace_batch_of(&qp->qp_base);

	if (batch->count)
		batch->requests[batch->count - 1].length = length;
	return builders_below(qp);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	build(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address)
		->wr_atomic_cmp_swp(qp, rkey, address, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
	build(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address)
		->wr_atomic_fetch_add(qp, rkey, address, add);
}

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
			    const void *bytes)
{
	build(qp, IBV_WR_ATOMIC_WRITE, rkey, address)->wr_atomic_write(qp, rkey, address, bytes);
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	build(qp, IBV_WR_RDMA_READ, rkey, address)->wr_rdma_read(qp, rkey, address);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	build(qp, IBV_WR_RDMA_WRITE, rkey, address)->wr_rdma_write(qp, rkey, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, __be32 data)
{
	build(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)
		->wr_rdma_write_imm(qp, rkey, address, data);
}

static void wr_send(struct ibv_qp_ex *qp)
{
	build(qp, IBV_WR_SEND, 0, 0)->wr_send(qp);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 data)
{
	build(qp, IBV_WR_SEND_WITH_IMM, 0, 0)->wr_send_imm(qp, data);
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	build(qp, IBV_WR_SEND_WITH_INV, 0, 0)->wr_send_inv(qp, rkey);
}

static void wr_send_tso(struct ibv_qp_ex *qp, void *header, uint16_t size, uint16_t mss)
{
	build(qp, IBV_WR_TSO, 0, 0)->wr_send_tso(qp, header, size, mss);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	give_length(qp, length)->wr_set_sge(qp, lkey, address, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
	give_length(qp, length_of(sges, count))->wr_set_sge_list(qp, count, sges);
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *address, size_t length)
{
	give_length(qp, length)->wr_set_inline_data(qp, address, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
				    const struct ibv_data_buf *buffers)
{
	uint64_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += buffers[i].length;
	give_length(qp, length)->wr_set_inline_data_list(qp, count, buffers);
}

static int wr_complete(struct ibv_qp_ex *extended)
{
	struct ibv_qp *qp = &extended->qp_base;
	struct vb_trace_batch *batch = vb_trace_batch_of(&extended->qp_base);
	uint32_t built = (uint32_t)batch->count;

	for (uint32_t i = 0; i < built; i++) {
		const struct built *each = &batch->requests[i];
		struct vb_trace_event post =
			vb_trace_event_of(VB_TRACE_POST, qp->context, qp->qp_num);

		post.code = each->opcode;
		post.wr_id = each->wr_id;
		post.length = each->length;
		post.address = each->address;
		post.key = each->key;
		vb_trace(&post);
	}

	/* The next thread may start to build as soon as the call below has let go of the QP. */
	struct built *requests = NULL;

	batch->count = 0;
	if (!vb_insight_of(qp->context)->tells_of_requests) {
		requests = batch->requests;
		batch->requests = NULL;
		batch->room = 0;
	}

	int err = builders_below(extended)->wr_complete(extended);

	for (uint32_t i = 0; requests && !err && i < built; i++)
		count(qp->context, requests[i].opcode, 1, requests[i].length);
	free(requests);
	if (err)
		record_refusal(VB_TRACE_REFUSED, qp->context, qp->qp_num, built, err);
	return err;
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	vb_trace_batch_of(&qp->qp_base)->count = 0;
	builders_below(qp)->wr_abort(qp);
}

void vb_trace_cover_builders(struct ibv_context *context, struct ibv_qp_ex *qp)
{
	static const struct vb_object_ops builders = {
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
		.wr_complete = wr_complete,
		.wr_abort = wr_abort,
	};
	struct vb_trace_batch *batch = qp ? calloc(1, sizeof(*batch)) : NULL;

	if (!batch)
		return;
	batch->by_qp.key = (uintptr_t)qp;
	vb_spin_lock(&batches_lock);
	vb_hash_add(&batches, &batch->by_qp);
	vb_spin_unlock(&batches_lock);
	vb_cover_object(context, VB_LAYER_TRACE, VB_OBJECT_QP_EX, qp, &builders);
}

void vb_trace_batch_free(struct vb_trace_batch *batch)
{
	if (!batch)
		return;
	vb_spin_lock(&batches_lock);
	vb_hash_remove(&batches, &batch->by_qp);
	vb_spin_unlock(&batches_lock);
	free(batch->requests);
	free(batch);
}

static void lock_batches(void)
{
	vb_spin_lock(&batches_lock);
}

static void unlock_batches(void)
{
	vb_spin_unlock(&batches_lock);
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(
		VB_ROOM_TRACE_BATCHES,
		&(struct vb_lifecycle_hooks){ lock_batches, unlock_batches, unlock_batches, NULL });
}
