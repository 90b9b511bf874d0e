/* A layer that tells ThreadSanitizer and valgrind what a device does. Without them it is absent. */
#pragma once

#include "base/provider.h"

/* Returns the table for a context to use in place of the provider's. */
const struct vb_ops *vb_devtools_layer(const struct vb_ops *provider);
