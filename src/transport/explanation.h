/* The line that a QP's owner prints when one of its requests fails. */
#pragma once

#include "transport/requester.h"

/* Before the request completes. */
void vb_explain_request(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
			enum vb_outcome outcome, enum ibv_wc_status status);
