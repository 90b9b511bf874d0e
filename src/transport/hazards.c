/* Words a dropped message or a long RNR wait for --check, and counts the local link's drops. */
#include "transport/hazards.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/hazard.h"
#include "fabric/traffic.h"
#include "transport/retry.h"
#include "transport/words.h"

/* The usual timer, code 12, is 0.64 ms. */
#define LONG_RNR_WAIT (10 * VB_MILLISECOND)

static const char *reason_for_drop(enum vb_outcome outcome)
{
	switch (outcome) {
	case VB_NO_RECEIVE:
		return "the receiver had no receive posted";
	case VB_WRONG_QKEY:
		return "its Q_Key was not the receiver's";
	case VB_OPERATION_NOT_ENABLED:
		return "the receiver's qp_access_flags do not allow it";
	case VB_REMOTE_MEMORY_GONE:
		return "its target has been unmapped or protected since it was registered";
	case VB_NO_ANSWER:
		return "it was lost on the way";
	default:
		return vb_outcome_meaning(outcome);
	}
}

/* A receive that fails has a completion, so the program hears of that. */
static bool is_silent(enum vb_outcome outcome)
{
	enum vb_consequence consequence = vb_consequence(outcome);

	return consequence == VB_SILENCE || consequence == VB_RECEIVER_NOT_READY ||
	       consequence == VB_REFUSED;
}

static void say_request(struct vb_phrase *line, const struct vb_qp_record *qp,
			const struct vb_send_wqe *wqe)
{
	vb_say(line, "the %s %s of request 0x%" PRIx64 " (%u bytes) from QP 0x%x to QP 0x%x",
	       vb_word_for_type(qp->type), vb_word_for_opcode(wqe->opcode), wqe->wr_id, wqe->length,
	       qp->qpn, qp->type == IBV_QPT_UD ? wqe->datagram.qpn : qp->attr.dest_qp_num);
}

void vb_hazard_if_dropped(const struct vb_requester *requester, enum vb_outcome outcome)
{
	const struct vb_send_wqe *wqe = vb_requester_oldest(requester);
	struct vb_phrase line = { 0 };

	if (!wqe || !is_silent(outcome) || requester->qp->type == IBV_QPT_RAW_PACKET)
		return;
	vb_traffic_count_drop(vb_consequence(outcome) == VB_SILENCE && outcome != VB_WRONG_QKEY
				      ? VB_DROP_MISADDRESSED
				      : VB_DROP_REFUSED);
	if (!vb_hazards_are_wanted())
		return;
	say_request(&line, requester->qp, wqe);
	vb_say(&line, " was dropped, though its sender sees success: %s", reason_for_drop(outcome));
	vb_hazard_tell(VB_HAZARD_DROPPED_MESSAGE, line.text);
}

void vb_hazard_dropped_arrival(enum ibv_qp_type type, uint32_t qpn, enum vb_outcome outcome)
{
	struct vb_phrase line = { 0 };

	if (!vb_hazards_are_wanted() || vb_is_reliable(type) || !is_silent(outcome))
		return;
	vb_say(&line, "a %s message to QP 0x%x was dropped, though its sender sees success: %s",
	       vb_word_for_type(type), qpn, reason_for_drop(outcome));
	vb_hazard_tell(VB_HAZARD_DROPPED_MESSAGE, line.text);
}

void vb_hazard_if_long_wait(const struct vb_requester *requester, uint8_t min_rnr_timer)
{
	const struct vb_send_wqe *wqe = vb_requester_oldest(requester);
	struct vb_phrase line = { 0 };

	if (!wqe || !vb_hazards_are_wanted() || !requester->qp->attr.rnr_retry ||
	    vb_rnr_delay(min_rnr_timer) < LONG_RNR_WAIT)
		return;
	say_request(&line, requester->qp, wqe);
	vb_say(&line, " found no receive posted; a card would not try again for ");
	vb_say_duration(&line, vb_rnr_delay(min_rnr_timer));
	vb_say(&line, ", because the receiver's min_rnr_timer is %u", min_rnr_timer);
	vb_hazard_tell(VB_HAZARD_LONG_RNR_WAIT, line.text);
}
