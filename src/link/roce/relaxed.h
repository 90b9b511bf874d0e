/*
 * A hostile card's relaxed ordering on the wire. The responder holds back the first cache line of a
 * WRITE's packet. That lands before any response leaves, and before any packet that may not pass
 * it.
 */
#pragma once

#include "base/hostile.h"
#include "link/roce/connection.h"

/* In place of vb_respond(), for a packet of a reliable WRITE that has no immediate data. */
enum vb_outcome vb_roce_write_relaxed(const struct vb_responder *responder,
				      struct vb_roce_withheld *withheld,
				      struct vb_request *request);

/* Lands what is held back. False if that has to be tried again, or has failed the QP. */
bool vb_roce_land_withheld(const struct vb_responder *responder, struct vb_roce_withheld *withheld);
