#include "base/faults.h"

const struct vb_fault_hooks *_Atomic vb_fault_hooks;
void (*_Atomic vb_fault_catch_up)(void);
