/* The losses and waits that a card keeps from the program. Both links report them here. */
#pragma once

#include "transport/requester.h"

/* The oldest request of a UC or UD QP has met `outcome`. If that is a drop, counts and tells it. */
VB_COLD void vb_hazard_if_dropped(const struct vb_requester *requester, enum vb_outcome outcome);

/* QP `qpn` has dropped a UC or UD message from the wire. The caller counts it. */
VB_COLD void vb_hazard_dropped_arrival(enum ibv_qp_type type, uint32_t qpn,
				       enum vb_outcome outcome);

/* The oldest request has had its first RNR NAK. */
VB_COLD void vb_hazard_if_long_wait(const struct vb_requester *requester, uint8_t min_rnr_timer);
