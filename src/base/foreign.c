/* The table that real/ fills in. */
#include "base/foreign.h"

const struct vb_foreign *vb_foreign;
