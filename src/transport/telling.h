/* Tells --trace, --stats and `verbena status` what no verb shows: what becomes of each request. */
#pragma once

#include "base/trace.h"
#include "transport/request.h"
#include "transport/requester.h"

/* Call these only if vb_watches_requests(). */
void vb_tell_finished(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
		      enum vb_outcome outcome, enum ibv_wc_status status);
void vb_tell_arrival(const struct vb_destination *to, uint64_t time, uint64_t wr_id,
		     uint32_t source_qpn, uint32_t length);

/* The request whose arrival this thread may be about to tell of. NULL afterwards. */
void vb_tell_executing(const struct vb_request *request);

/* The device has moved the QP to ERR. */
void vb_tell_failure(const struct vb_qp_record *qp);

/* The oldest request has begun to wait for something else than before. */
void vb_tell_waiting(const struct vb_requester *requester, enum vb_outcome outcome);
