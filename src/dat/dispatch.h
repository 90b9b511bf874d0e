/* What an IA's worker does when it wakes. */
#pragma once

#include "dat/ia.h"

/*
 * Serves the readable sources, passed deadlines and one CNO agent. The IA may be gone afterwards.
 */
void vb_dispatch(struct vb_ia *ia, unsigned readable);
