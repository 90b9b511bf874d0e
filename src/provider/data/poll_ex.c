/* The extended CQ's iterator. It reads one ordinary completion at a time. */
#include "base/clock.h"
#include "base/explain.h"
#include "provider/control/cq.h"

static struct vb_soft_cq *cq_of(struct ibv_cq_ex *cq)
{
	return vb_soft_cq(ibv_cq_ex_to_cq(cq));
}

static int next_poll(struct ibv_cq_ex *extended)
{
	struct vb_soft_cq *cq = cq_of(extended);
	int count = vb_cq_take(cq, 1, &cq->current, &cq->details);

	if (count <= 0)
		return count ? -count : ENOENT;
	extended->wr_id = cq->current.wr_id;
	extended->status = cq->current.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *cq)
{
	atomic_store_explicit(&cq_of(cq)->iterating_thread, 0, memory_order_relaxed);
	vb_spin_unlock(&cq_of(cq)->iterator_lock);
}

/* Waiting for this thread's own iteration would never end. */
VB_COLD static int await_iterator(struct vb_soft_cq *cq)
{
	if (atomic_load_explicit(&cq->iterating_thread, memory_order_relaxed) == pthread_self())
		return vb_refuse(EINVAL, "this thread has called ibv_start_poll on the CQ, and not "
					 "yet ibv_end_poll");
	vb_spin_lock(&cq->iterator_lock);
	return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	if (attr && attr->comp_mask)
		return vb_refuse(EINVAL, "comp_mask must be 0");

	struct vb_soft_cq *soft = cq_of(cq);
	int err = vb_spin_try_lock(&soft->iterator_lock) ? 0 : await_iterator(soft);

	if (err)
		return err;
	err = next_poll(cq);
	if (err)
		vb_spin_unlock(&soft->iterator_lock);
	else
		atomic_store_explicit(&soft->iterating_thread, pthread_self(),
				      memory_order_relaxed);
	return err;
}

#define READER(type, name, field)                     \
	static type read_##name(struct ibv_cq_ex *cq) \
	{                                             \
		return (type)cq_of(cq)->field;        \
	}

READER(enum ibv_wc_opcode, opcode, current.opcode)
READER(uint32_t, vendor_err, current.vendor_err)
READER(uint32_t, byte_len, current.byte_len)
READER(__be32, imm_data, current.imm_data)
READER(uint32_t, qp_num, current.qp_num)
READER(uint32_t, src_qp, current.src_qp)
READER(unsigned, wc_flags, current.wc_flags)
READER(uint32_t, slid, current.slid)
READER(uint8_t, sl, current.sl)
READER(uint8_t, dlid_path_bits, current.dlid_path_bits)
READER(uint64_t, timestamp, details.timestamp)

static uint64_t read_wallclock(struct ibv_cq_ex *cq)
{
	uint64_t age = vb_now() - read_timestamp(cq);

	return vb_clock_read(CLOCK_REALTIME) - age;
}

static void read_tm_info(struct ibv_cq_ex *cq, struct ibv_wc_tm_info *info)
{
	*info = cq_of(cq)->details.match;
}

void vb_cq_install_iterator(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_timestamp;
	cq->read_completion_wallclock_ns = read_wallclock;
	cq->read_tm_info = read_tm_info;
}
