/* What the software device tells the layers. */
#pragma once

#include "base/insight.h"

extern const struct vb_insight vb_software_insight;
