/* The pages that we can register, but that Linux would not pin. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For a range that is mapped. Returns 0, or the error of a strict device. */
int vb_pinning_check(uintptr_t address, size_t length, unsigned access, bool may_be_shared);
