/* Protection zones, and local and remote memory regions: PDs, MRs and type 1 memory windows. */
#pragma once

#include "dat/ia.h"

struct vb_pz {
	struct vb_object object;
	struct ibv_pd *pd;
	struct vb_hash_table ahs; /* any EP of the zone can send with them */
};
