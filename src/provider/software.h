/* The software device. */
#pragma once

#include "base/provider.h"

extern const struct vb_provider vb_software_provider;
