/* --fault: a layer that makes calls and requests fail. See docs/faults.md. */
#pragma once

#include "base/layer.h"
#include "fault/calls.h"

/* The layer is there even with no rule, because `verbena fault` may send one later. */
vb_layer_attach vb_fault_attach;
