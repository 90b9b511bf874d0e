/* Shared receive queues. */
#pragma once

#include "dat/memory.h"
#include "dat/work.h"

struct vb_srq {
	struct vb_object object;
	struct vb_pz *pz;
	struct ibv_srq *srq;
	DAT_SRQ_ATTR attr;
	DAT_COUNT capacity; /* the device's */
	struct vb_receives receives;
};
