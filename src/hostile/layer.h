/* The layer with the behaviours of a hostile card that need nothing of the device below. */
#pragma once

#include "base/layer.h"

vb_layer_attach vb_hostile_attach;
