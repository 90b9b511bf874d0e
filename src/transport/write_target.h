/* What a WRITE would meet at its responder, for a driver that lands its bytes out of order. */
#pragma once

#include "transport/request.h"

struct vb_write_target {
	bool is_open;	  /* the QP and the rkey allow it */
	bool is_relaxed;  /* and the rkey has IBV_ACCESS_RELAXED_ORDERING */
	uint64_t address; /* the same through any key of the memory's owner */
};

/* It changes nothing. */
struct vb_write_target vb_write_target_of(const struct vb_responder *responder,
					  const struct vb_request *request);
