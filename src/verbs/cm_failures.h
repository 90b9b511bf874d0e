/* Saying why an rdma_cm connection was not made, where a card gives only a number. */
#pragma once

#include "link/management.h"

enum vb_cm_failure_kind {
	VB_CM_NO_ROUTE,
	VB_CM_REJECTED,	    /* `status` is the reason in the REJ */
	VB_CM_SIDR_REFUSED, /* `status` is the one in the SIDR_REP */
	VB_CM_LISTENER_DIED,
	VB_CM_NO_ANSWER,
	VB_CM_NO_DECISION,     /* the listener's program has the request */
	VB_CM_NO_CONFIRMATION, /* we have accepted, and the peer is silent */
};

struct vb_cm_failure {
	enum vb_cm_failure_kind kind;
	int status;
	const char *event; /* what the program sees */
	const struct vb_port_name *destination;
	const struct vb_cm_peer *peer;
};

/* For librdmacm. Prints one line, unless it has printed the same lately. */
VB_EXPORT void verbena_cm_explain(const struct vb_cm_failure *failure);
