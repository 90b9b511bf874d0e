/* Hides and refuses what a profile has turned off. */
#pragma once

#include "base/provider.h"

/* The software device's table as the profile leaves it. */
const struct vb_ops *vb_features_apply(const struct vb_ops *full);
