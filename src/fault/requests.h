/* Which faults strike work requests and their packets. */
#pragma once

#include "base/faults.h"

extern const struct vb_fault_hooks vb_request_hooks;
