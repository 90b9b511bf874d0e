/* What an operation does if the provider leaves it out. No member is NULL. */
#pragma once

#include "base/provider.h"

extern const struct vb_ops vb_default_ops;
