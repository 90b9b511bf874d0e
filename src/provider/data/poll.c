/* Polling a completion queue. */
#include <sched.h>

#include "base/clock.h"
#include "provider/control/cq.h"
#include "provider/data/progress.h"
#include "transport/verdict.h"

/* A poller that finds nothing for this long may be keeping its sender off the CPU. */
enum {
	POLLS_BEFORE_YIELD = 1024,
	POLLS_BETWEEN_YIELDS = 64,
	POLLS_IN_A_CROWD = 4
};

/*
 * A yield that lasts between these went to other pollers, who yielded in turn. A shorter one found
 * nobody. A longer one went to a thread that keeps the CPU, and to yield sooner would only feed it.
 */
#define SHORTEST_TURN (2 * VB_MICROSECOND)
#define LONGEST_TURN (500 * VB_MICROSECOND)

static VB_THREAD_LOCAL unsigned empty_polls;
/* How many polls count as made already when a wait begins. */
static VB_THREAD_LOCAL unsigned head_start;

VB_INLINE void take_sent(struct vb_cq_view *cq, const struct vb_send_cqe *entry, struct ibv_wc *wc,
			 struct vb_wc_details *details)
{
	*wc = (struct ibv_wc){
		.wr_id = entry->wr_id,
		.status = entry->status,
		.opcode = entry->opcode,
		.vendor_err = entry->vendor_err,
		.byte_len = entry->byte_len,
		.qp_num = entry->qp_num,
		.wc_flags = entry->wc_flags,
	};
	if (details)
		*details = (struct vb_wc_details){ .timestamp = entry->timestamp };
	vb_send_cqe_retire(cq->arena, entry);
	cq->sent_head++;
}

VB_INLINE void report_received(struct vb_cq_view *cq, const struct vb_cqe *entry, struct ibv_wc *wc,
			       struct vb_wc_details *details)
{
	*wc = (struct ibv_wc){
		.wr_id = entry->wr_id,
		.status = entry->status,
		.opcode = entry->opcode,
		.vendor_err = entry->vendor_err,
		.byte_len = entry->byte_len,
		.imm_data = entry->immediate,
		.qp_num = entry->qp_num,
		.src_qp = entry->src_qp,
		.wc_flags = entry->wc_flags,
		.sl = entry->sl,
		.slid = entry->slid,
	};
	if (vb_unlikely(entry->status) && entry->status != IBV_WC_WR_FLUSH_ERR)
		vb_verdict_announce_number(cq->arena, entry->qp_num);
	if (details) {
		*details = (struct vb_wc_details){ .timestamp = cq->record->wants_timestamps
									? entry->timestamp
									: 0 };
		if (entry->opcode == IBV_WC_TM_RECV)
			details->match =
				(struct ibv_wc_tm_info){ entry->match.tag, entry->match.app_ctx };
	}
	vb_cqe_retire(cq->arena, entry);
}

VB_INLINE void take_received(struct vb_cq_view *cq, const struct vb_cqe *entry, struct ibv_wc *wc,
			     struct vb_wc_details *details)
{
	report_received(cq, entry, wc, details);
	atomic_store_explicit(&cq->record->head, ++cq->received_head, memory_order_release);
	/* Or, in a CQ that has only receives, what it last saw would in time seem to lie ahead. */
	if (vb_unlikely(!(uint16_t)cq->received_head))
		vb_cq_view_tail(cq);
}

VB_INLINE bool take_sent_if_due(struct vb_cq_view *cq, struct ibv_wc *wc,
				struct vb_wc_details *details)
{
	if (cq->sent_head == cq->sent_tail)
		return false;

	const struct vb_send_cqe *sent = &cq->sent[cq->sent_head & cq->capacity];

	if ((int32_t)(cq->received_head - sent->after) < 0)
		return false;
	take_sent(cq, sent, wc, details);
	return true;
}

/* As take_oldest(), once some completions have come through a bypass. */
VB_COLD VB_APART static bool take_oldest_of_three(struct vb_cq_view *cq, struct ibv_wc *wc,
						  struct vb_wc_details *details)
{
	const struct vb_cqe *received = vb_cq_view_received(cq, cq->received_head);

	if (!vb_cq_view_collect(cq) && !cq->bypassed_count)
		return false;

	struct vb_bypassed *due = vb_cq_view_due(cq);

	if (due) {
		report_received(cq, &due->entry, wc, details);
		vb_cq_view_forget(cq, due);
		return true;
	}
	if (take_sent_if_due(cq, wc, details))
		return true;
	if (received)
		take_received(cq, received, wc, details);
	return received;
}

/* With the lock. */
VB_INLINE bool take_oldest(struct vb_cq_view *cq, struct ibv_wc *wc, struct vb_wc_details *details)
{
	if (take_sent_if_due(cq, wc, details))
		return true;

	/* First: having seen this entry, we see every bypass that its QP filled before it. */
	const struct vb_cqe *received = vb_cq_view_received(cq, cq->received_head);

	if (vb_unlikely(vb_cq_view_has_bypassed(cq)))
		return take_oldest_of_three(cq, wc, details);
	if (received)
		take_received(cq, received, wc, details);
	return received;
}

/* Remote senders count only their own ring, so the two together are checked here. */
VB_INLINE void check_overrun(struct vb_cq_view *cq)
{
	uint32_t sent = cq->sent_tail - cq->sent_head + cq->bypassed_count;

	if (sent && vb_cq_view_received(cq, cq->received_head) &&
	    vb_cq_view_received(cq, cq->received_head + cq->capacity - sent))
		vb_cq_overrun(cq->record);
}

VB_APART static void give_way(void)
{
	uint64_t start = vb_now();

	sched_yield();

	uint64_t away = vb_now() - start;
	unsigned patience = POLLS_BEFORE_YIELD - head_start;

	if (away > LONGEST_TURN)
		patience = POLLS_BEFORE_YIELD;
	else if (away > SHORTEST_TURN)
		patience = VB_MAX(patience / 4, (unsigned)POLLS_IN_A_CROWD);
	else
		patience = VB_MIN(2 * patience, (unsigned)POLLS_BEFORE_YIELD);
	head_start = POLLS_BEFORE_YIELD - patience;
	empty_polls -= VB_MIN(patience, (unsigned)POLLS_BETWEEN_YIELDS);
}

/*
 * Before looking, never after: the peer may send its last message and disconnect meanwhile, and a
 * caller told "nothing" would then see the disconnection first. libfabric drops that message.
 */
static void yield_if_idle(void)
{
	if (vb_unlikely(empty_polls == POLLS_BEFORE_YIELD))
		give_way();
}

static int found_nothing(const struct vb_cq_view *cq)
{
	empty_polls++;
	if (vb_likely(!atomic_load_explicit(&cq->record->overrun, memory_order_relaxed)))
		return 0;
	vb_cq_explain_overrun(cq->record);
	return -EOVERFLOW;
}

VB_INLINE int take(struct vb_cq_view *cq, int count, struct ibv_wc *wc,
		   struct vb_wc_details *details)
{
	int taken = 0;

	vb_progress_poll();
	vb_biased_lock(&cq->lock);
	check_overrun(cq);
	/* Or a steady stream of send completions would keep these waiting. */
	if (vb_unlikely(vb_cq_view_has_bypassed(cq)) && count > 0)
		taken = take_oldest_of_three(cq, wc, details);
	while (taken < count && take_oldest(cq, &wc[taken], details))
		taken++;
	vb_biased_unlock(&cq->lock);
	return taken;
}

/* Only once the CQ has been found empty, as it takes a system call. */
VB_APART static int take_from_wire(struct vb_cq_view *cq, int count, struct ibv_wc *wc,
				   struct vb_wc_details *details)
{
	return vb_wire_poll() ? take(cq, count, wc, details) : 0;
}

VB_INLINE int poll_view(struct vb_cq_view *cq, int count, struct ibv_wc *wc,
			struct vb_wc_details *details)
{
	yield_if_idle();

	int taken = take(cq, count, wc, details);

	if (!taken && vb_unlikely(vb_wire_is_open()))
		taken = take_from_wire(cq, count, wc, details);
	if (!taken)
		return found_nothing(cq);
	empty_polls = head_start;
	return taken;
}

int vb_cq_take(struct vb_soft_cq *soft, int count, struct ibv_wc *wc, struct vb_wc_details *details)
{
	return poll_view(&soft->rings, count, wc, details);
}

/* It has its own copy of the loop, without the tests for details. */
int vb_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return poll_view(&vb_soft_cq(cq)->rings, count, wc, NULL);
}
