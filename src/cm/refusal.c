/* Fails an rdma_cm call, and tells --check why. */
#include "cm/refusal.h"

int vb_id_refuse_state(const struct vb_id *id)
{
	static const char *const words[] = {
		[VB_ID_IDLE] = "has no address",
		[VB_ID_BOUND] = "is bound, with no destination",
		[VB_ID_ADDRESS_RESOLVED] = "has resolved its address, but not its route",
		[VB_ID_ROUTE_RESOLVED] = "has resolved its route, and is not connected",
		[VB_ID_LISTENING] = "is listening",
		[VB_ID_REQ_SENT] = "awaits the answer to its request",
		[VB_ID_REQ_RECEIVED] = "has a request to accept or reject",
		[VB_ID_REP_SENT] = "has accepted a request",
		[VB_ID_REP_RECEIVED] = "has been accepted",
		[VB_ID_ESTABLISHED] = "is connected",
		[VB_ID_DREQ_SENT] = "is disconnecting",
		[VB_ID_DREQ_RECEIVED] = "has been disconnected by its peer",
		[VB_ID_TIMEWAIT] = "has been disconnected",
		[VB_ID_CLOSED] = "has ended, and can only be destroyed",
	};

	return vb_cm_refuse(EINVAL, "the id %s", words[id->state]);
}

int vb_cm_unlock_in(const char *call, int err)
{
	vb_cm_unlock();
	return vb_cm_result_of(call, err);
}
