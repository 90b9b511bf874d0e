/* A layer that tells ThreadSanitizer and valgrind what a device does. Without them it is absent. */
#pragma once

#include "base/layer.h"

vb_layer_attach vb_devtools_attach;
