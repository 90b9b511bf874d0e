/* Finds the request that failed, and tests its keys and its QP's attributes for a cause. */
#include "real/failures.h"

#include <unistd.h>

#include "base/explain.h"
#include "base/faults.h"
#include "check/queues.h"
#include "check/registrations.h"
#include "transport/words.h"

static const struct vb_tracked *find_region(const struct vb_queues *queues, uint32_t lkey,
					    bool is_alive)
{
	for (const struct vb_tracked *each = vb_tracked_newest(); each; each = each->older) {
		if (each->kind == VB_TRACKED_MR && each->number == lkey &&
		    each->is_alive == is_alive && each->device == queues->context->device)
			return each;
	}
	return NULL;
}

/* Returns false, and says nothing, if it finds no fault. */
static bool say_key_fault(struct vb_phrase *why, const struct vb_queues *queues,
			  const struct vb_posted *posted, const struct ibv_sge *sge)
{
	const struct vb_tracked *mr = find_region(queues, sge->lkey, true);
	struct vb_key_bytes bytes = { 0 };

	if (!sge->length || (mr && !mr->registration))
		return false;
	if (!mr && find_region(queues, sge->lkey, false))
		vb_say(why, "lkey %#x is that of an MR which has been deregistered", sge->lkey);
	else if (!mr)
		vb_say(why,
		       "lkey %#x is that of no MR that the verbs registered in this process, so it "
		       "is likely wrong",
		       sge->lkey);
	else if (!vb_registration_find(mr->context->object, sge, &bytes))
		vb_say(why,
		       "%u bytes at %#" PRIx64 " are not all inside the MR of lkey %#x, which "
		       "has %zu bytes at %#" PRIx64,
		       sge->length, (uint64_t)sge->addr, sge->lkey, bytes.region_length,
		       (uint64_t)sge->addr - (bytes.address - bytes.region_address));
	else if (posted->is_written && !(mr->access & IBV_ACCESS_LOCAL_WRITE))
		vb_say(why, "the MR of lkey %#x lacks LOCAL_WRITE", sge->lkey);
	else if (queues->pd && mr->pd != queues->pd)
		vb_say(why,
		       "the MR of lkey %#x was registered in another PD, which is likely wrong",
		       sge->lkey);
	else
		return false;
	return true;
}

/* Requests may share a wr_id, so each of them is tried. */
static bool say_any_key_fault(struct vb_phrase *why, const struct vb_queues *queues,
			      const struct vb_ring *ring, uint64_t wr_id)
{
	for (uint32_t position = ring->head; position != ring->tail; position++) {
		const struct vb_posted *posted = vb_ring_entry(ring, position);

		for (uint32_t i = 0; posted->wr_id == wr_id && i < posted->sge_count; i++) {
			if (say_key_fault(why, queues, posted, &posted->sges[i]))
				return true;
		}
	}
	return false;
}

/* NULL unless only one request can be meant. One that follows a signaled one cannot have run. */
static const struct vb_posted *find_request(const struct vb_ring *ring, uint64_t wr_id)
{
	const struct vb_posted *found = NULL;

	for (uint32_t position = ring->head; position != ring->tail; position++) {
		const struct vb_posted *posted = vb_ring_entry(ring, position);

		if (posted->wr_id == wr_id && found)
			return NULL;
		if (posted->wr_id == wr_id)
			found = posted;
		if (found && posted->is_signaled)
			break;
	}
	return found;
}

static void say_remote_access(struct vb_phrase *why, const struct vb_posted *posted)
{
	static const char *const rights[] = { [VB_POSTED_WRITE] = "REMOTE_WRITE",
					      [VB_POSTED_READ] = "REMOTE_READ",
					      [VB_POSTED_ATOMIC] = "REMOTE_ATOMIC" };
	const char *right =
		posted && posted->action < VB_COUNT(rights) ? rights[posted->action] : NULL;

	vb_say(why, "the peer refused ");
	if (right)
		vb_say(why, "%u bytes at %#" PRIx64 " under rkey %#x", posted->remote.length,
		       (uint64_t)posted->remote.addr, posted->remote.lkey);
	else
		vb_say(why, "the access");
	vb_say(why,
	       ". Likely the rkey is wrong or old, the range is outside its MR, or the MR or the "
	       "peer's QP lacks %s",
	       right ? right : "the right");
}

static void say_invalid_request(struct vb_phrase *why, const struct vb_posted *posted)
{
	vb_say(why, "the peer found the request invalid. ");
	if (posted && posted->action == VB_POSTED_ATOMIC && posted->remote.addr % sizeof(uint64_t))
		vb_say(why, "Its address %#" PRIx64 " is not a multiple of 8",
		       (uint64_t)posted->remote.addr);
	else if (posted && posted->action == VB_POSTED_OTHER)
		vb_say(why, "Likely the peer's receive is too short, or the path MTUs differ");
	else
		vb_say(why, "Likely the peer's QP does not allow the operation, its "
			    "max_dest_rd_atomic is too low, or the path MTUs differ");
}

static void say_silence(struct vb_phrase *why, const struct vb_qp_path *path)
{
	vb_say(why, "QP %#x at ", path->peer);
	if (path->address.is_global)
		vb_say_gid(why, path->address.grh.dgid.raw);
	else
		vb_say(why, "LID %#x", path->address.dlid);
	vb_say(why,
	       " did not answer, with timeout %u and retry_cnt %u. Likely it is gone, in ERR or "
	       "not yet in RTR, its rq_psn differs from our sq_psn, or no path leads there",
	       path->timeout, path->retries);
	if (path->address.is_global)
		vb_say(why, " from sgid_index %u", path->address.grh.sgid_index);
}

static void say_cause(struct vb_phrase *why, const struct vb_queues *qp, const struct ibv_wc *wc)
{
	const struct vb_queues *receiver = qp->srq ? qp->srq : qp;
	const struct vb_posted *send = find_request(&qp->sends, wc->wr_id);
	const struct vb_posted *receive = find_request(&receiver->receives, wc->wr_id);

	switch (wc->status) {
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_QP_OP_ERR: /* what Soft-RoCE gives for a bad lkey */
		if (!say_any_key_fault(why, qp, &qp->sends, wc->wr_id))
			say_any_key_fault(why, receiver, &receiver->receives, wc->wr_id);
		break;
	case IBV_WC_LOC_LEN_ERR:
		if (receive && !send)
			vb_say(why, "likely the message was longer than this receive's %u bytes",
			       receive->remote.length);
		else if (send && !receive)
			vb_say(why, "likely %u bytes are more than this QP can send at once",
			       send->remote.length);
		break;
	case IBV_WC_REM_ACCESS_ERR:
		if (!receive)
			say_remote_access(why, send);
		break;
	case IBV_WC_REM_INV_REQ_ERR:
		if (!receive)
			say_invalid_request(why, send);
		break;
	case IBV_WC_REM_OP_ERR:
		vb_say(why, "the peer could not carry it out. Likely its receive has a bad lkey");
		break;
	case IBV_WC_RETRY_EXC_ERR:
		say_silence(why, &qp->path);
		break;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		vb_say(why, "QP %#x had no receive posted, and rnr_retry is %u", qp->path.peer,
		       qp->path.rnr_retries);
		break;
	default:
		break;
	}
}

void vb_real_explain_completion(struct ibv_context *context, const struct ibv_wc *wc)
{
	struct vb_phrase why = { 0 };

	/* A status that a rule chose has no cause, and looks from here like any other. */
	if (!vb_explains() || vb_faults_are_on())
		return;
	vb_spin_lock(&vb_check_lock);

	const struct vb_queues *qp = vb_queues_find(context, wc->qp_num);

	if (qp && !qp->has_failed)
		say_cause(&why, qp, wc);
	vb_spin_unlock(&vb_check_lock);
	if (why.length)
		vb_explain("QP %#x of pid %d (%s): request %#" PRIx64 " failed with %s: %s",
			   wc->qp_num, getpid(), program_invocation_short_name, (uint64_t)wc->wr_id,
			   vb_word_for_status(wc->status), why.text);
}
