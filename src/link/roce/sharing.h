/* Getting the host's socket from a process that has it, so that it lasts as long as any of them. */
#pragma once

#include "fabric/interface.h"
#include "fabric/layout.h"

#define VB_WIRE_FILE_SUFFIX "wire"

/*
 * Returns the socket and the record that its users share; or -1. `interface` is NULL for loopback.
 */
int vb_sharing_join(const struct vb_interface *interface, struct vb_wire_record **record,
		    struct vb_error *error);

/* In a forked child. */
void vb_sharing_forget(void);
