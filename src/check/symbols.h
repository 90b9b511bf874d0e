/* The names of functions that are not exported, which dladdr() does not know. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Leaves `name` alone if the ELF file is stripped, or has no function at `address`. */
void vb_symbol_name(const char *path, uintptr_t address, char *name, size_t size);
