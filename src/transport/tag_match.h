/* What a tag-matching SRQ does with a SEND. */
#pragma once

#include "transport/delivery.h"

enum {
	VB_MAX_RENDEZVOUS_HEADER = 64,
	/* A rendezvous takes two requests in its QP's send queue: the READ and the FIN. */
	VB_RENDEZVOUS_REQUESTS = 2,
};

enum vb_outcome vb_tag_match_deliver(struct vb_delivery *delivery,
				     const struct vb_request *request);
