/*
 * Notices for --require-traffic that a QP has served a request. The requester does the work, and
 * may belong to another run, so the QP's owner has to look.
 */
#pragma once

#include "provider/control/qp.h"

/* Looks at this QP, before it changes or ends, and from now on at all of them now and then. */
void vb_served_look(const struct vb_soft_qp *qp);
