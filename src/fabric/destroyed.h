/* The latest objects to be destroyed, so that a later use of one can be explained. */
#pragma once

#include "fabric/process.h"

/* `name` is a QP's number, or a key. The range is a key's. */
void vb_destroyed_note(enum vb_table table, uint32_t name, uint64_t address, uint64_t length);

/* False if there was no such object, or it has been forgotten. */
bool vb_destroyed_find(enum vb_table table, uint32_t name, struct vb_destruction *destruction);
