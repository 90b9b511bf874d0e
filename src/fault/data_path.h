/* Failing the calls that move data. With no rule, each costs one load and one jump. */
#pragma once

#include "base/layer.h"
#include "fault/failing.h"

/* Replaces entries of the table. */
void vb_fault_cover_data_path(struct vb_ops *ops);

/* The same for the calls that go through a new object, which may be NULL. Returns it. */
void *vb_fault_cover_object(struct ibv_context *context, enum vb_object_kind kind, void *object);
