/* The Ethernet segment that joins the ports of a fabric. */
#pragma once

#include "transport/requester.h"

/*
 * Sends the frames of a raw packet QP's oldest request, whose bytes `request` has. After VB_BUSY
 * the next call resumes with the frame and the receiver that had to wait.
 */
enum vb_outcome vb_ethernet_carry(struct vb_requester *requester, struct vb_guard *guard,
				  const struct vb_request *request);
