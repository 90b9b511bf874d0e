/* A region's state word, which its owner, its peers and whoever deregisters it all use. */
#pragma once

#include "memory/region.h"

/* Above these flags is the registration's serial number. The word is 0 once it has ended. */
enum {
	VB_STATE_BUSY = 1, /* the owner is writing to the region, so it may not be freed */
	VB_STATE_ON_DEMAND = 2,
	VB_STATE_ALIASED = 4,	     /* its bytes may have other addresses, here or elsewhere */
	VB_STATE_LOCKED_ATOMICS = 8, /* atomics take the lock even in its shared part */
	/* Bytes outside its shared part may lie in the shared part of another region. */
	VB_STATE_BESIDE_SHARED_PART = 16,
	VB_STATE_SERIAL_SHIFT = 8,
};
