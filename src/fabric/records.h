/*
 * The fabric's tables of hardware. A record starts with a key that never changes, and processes
 * that give the same key get the same record. It lasts as long as the fabric, so its id, which is
 * never 0, can be kept and followed without a lock or a guard.
 */
#pragma once

#include "fabric/fabric.h"

/* The id of the record that has this key, or 0. Keys are compared as bytes, with their padding. */
uint32_t vb_hardware_find(enum vb_record_kind kind, const void *key);

/* The same, but adds a missing record, zeroed beyond its key. 0 and ENOMEM if there is no room. */
uint32_t vb_hardware_obtain(enum vb_record_kind kind, const void *key);
