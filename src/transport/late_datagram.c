/* Keeps a copy of a datagram, and delivers that late. */
#include "transport/late_datagram.h"

#include <stdlib.h>

#include "base/address.h"
#include "base/clock.h"
#include "transport/multicast.h"
#include "transport/postponed.h"
#include "transport/responder.h"

struct late_datagram {
	struct vb_postponed postponed;
	uint8_t dgid[16];
	uint32_t qpn, last_listener;
	struct vb_request request;
	struct vb_span data;
	char bytes[];
};

static bool deliver(struct vb_postponed *postponed)
{
	struct late_datagram *late = vb_container_of(postponed, struct late_datagram, postponed);
	struct vb_responder responder = { .guard = vb_guard_get() };
	enum vb_outcome outcome;

	if (!responder.guard)
		return false;
	if (vb_gid_is_multicast(late->dgid))
		outcome = vb_multicast(responder.guard, late->dgid, &late->request,
				       &late->last_listener);
	else if (!(outcome = vb_responder_find(&responder, late->qpn, late->dgid, IBV_QPT_UD,
					       &late->request)))
		outcome = vb_respond(&responder, &late->request);
	vb_guard_drop_all(responder.guard);
	return outcome != VB_BUSY;
}

VB_APART enum vb_outcome vb_late_datagram_send(const struct vb_send_wqe *wqe,
					       const struct vb_request *request, uint64_t delay)
{
	struct late_datagram *late = malloc(sizeof(*late) + request->length);

	if (!late)
		return VB_BUSY;
	*late = (struct late_datagram){
		.postponed = { .deliver = deliver, .due = vb_now() + delay },
		.qpn = wqe->datagram.qpn,
		.request = *request,
		.data = { .bytes = late->bytes, .length = request->length }
	};
	memcpy(late->dgid, wqe->datagram.path.dgid, sizeof(late->dgid));
	late->request.data = &late->data;

	int result = vb_spans_copy(&late->data, request->data, request->length);

	if (result)
		free(late);
	else
		vb_postpone(&late->postponed);
	return vb_copy_outcome(result, VB_LOCAL_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
}
