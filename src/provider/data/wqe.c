/* Says why a request cannot be posted. */
#include "provider/data/wqe.h"

#include "transport/words.h"

void vb_wqe_note_unpostable(const struct vb_soft_qp *qp, unsigned opcode)
{
	const struct vb_qp_record *record = qp->requester.qp;
	enum ibv_qp_state state = vb_qp_state(record);

	if (state < IBV_QPS_RTS)
		vb_note_reason("the QP is in state %s, and takes sends only from RTS on",
			       vb_word_for_state(state));
	else if (opcode >= VB_OPCODES || !(qp->postable_opcodes >> opcode & 1))
		vb_note_reason("this %s QP does not take opcode %u (%s)",
			       vb_word_for_type(record->type), opcode, vb_word_for_opcode(opcode));
	else
		vb_note_reason("IBV_SEND_IP_CSUM is only for RAW_PACKET QPs");
}

void vb_wqe_note_full(const struct vb_soft_qp *qp)
{
	vb_note_reason(
		"the send queue is full: max_send_wr is %u, and a slot is free only once its "
		"completion or a later one has been polled, which takes a signaled request",
		qp->requester.qp->sq.depth);
}
