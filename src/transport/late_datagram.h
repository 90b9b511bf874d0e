/* A datagram in shared memory that later ones pass. */
#pragma once

#include "transport/request.h"

/* Copies the request, with its GRH, to deliver it after `delay`. */
enum vb_outcome vb_late_datagram_send(const struct vb_send_wqe *wqe,
				      const struct vb_request *request, uint64_t delay);
