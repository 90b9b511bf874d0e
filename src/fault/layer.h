#pragma once

#include "base/provider.h"
#include "fault/calls.h"

/* The table that a new context is to use. It is there even with no rule: one may come later. */
const struct vb_ops *vb_fault_layer(struct vb_context *context, const struct vb_ops *provider);
