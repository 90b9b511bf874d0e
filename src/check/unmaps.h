/* The latest calls that took memory away, to say where a registered buffer went. */
#pragma once

#include "base/compiler.h"
#include "base/stack.h"

void vb_unmaps_start(void);

/* For the shim. Does nothing unless checking, takes no lock and keeps errno. */
VB_EXPORT void verbena_note_unmap(const void *address, size_t length);

bool vb_unmap_find(uintptr_t address, size_t length, struct vb_stack *stack);
