/* Getting the host's socket from a process that has it, so that it lasts as long as any of them. */
#pragma once

#include "base/descriptor.h"
#include "fabric/interface.h"
#include "fabric/layout.h"

#define VB_WIRE_FILE_SUFFIX "wire"

/*
 * Returns the socket and the record that its users share; or none. `interface` is NULL for
 * loopback.
 */
struct vb_descriptor vb_sharing_join(const struct vb_interfaces *interfaces,
				     struct vb_wire_record **record, struct vb_error *error);

/* Closes the socket: in a forked child, or when the process leaves the fabric. */
void vb_sharing_forget(void);
