/* Faults that strike a device at one moment. */
#pragma once

#include "fault/plan.h"

/* With `is_past`, it was before this process's time: only its lasting effects are wanted. */
void vb_fault_event_happen(struct vb_fault *fault, bool is_past);
