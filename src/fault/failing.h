/* Failing calls. Each function returns the error, which is also left in errno; or 0. */
#pragma once

#include "fault/plan.h"

/* The slow half of a call through the layer. `qp` may be NULL. */
int vb_fault_screen_call(enum vb_call call, struct ibv_context *context, const struct ibv_qp *qp,
			 uint32_t opcodes);

/* For a call that has no context. `device` may be VB_ANY. */
int vb_fault_device_call(enum vb_call call, int device);

/* Whether a `device-fatal` fault has ended the context. */
bool vb_fault_is_dead(struct ibv_context *context);

/* While set, this thread's calls are neither counted nor failed by rules. */
void vb_fault_spare(bool spared);
