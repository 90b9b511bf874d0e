/* The variables through which src/fault/ reaches the device. */
#include "base/faults.h"

const struct vb_fault_hooks *_Atomic vb_fault_hooks;
void (*_Atomic vb_fault_catch_up)(void);
VB_THREAD_LOCAL struct vb_fault_leaving vb_fault_leaving;
