#pragma once

#include "base/provider.h"
#include "fault/calls.h"

/* The table that a new context is to use: `below` itself when this layer is off. */
const struct vb_ops *vb_fault_layer(struct vb_context *context, const struct vb_ops *below);
