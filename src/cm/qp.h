/* The QP, SRQ and CQs that an id manages for its program. */
#pragma once

#include "cm/id.h"

/* With the lock: takes the id's QP, if it has one, to RTS on the agreed terms. */
int vb_id_connect_qp(struct vb_id *id);

/* Without the lock, because it waits for peers that are using the QP. */
int vb_id_fail_qp(struct vb_id *id);
