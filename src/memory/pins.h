/*
 * Whether the kernel or a device may be holding pages of this process. What it wrote to a page that
 * had moved would be lost. Linux does not say which pages are pinned, so this looks for the means.
 */
#pragma once

#include <stdbool.h>

/* True, too, if it cannot tell. `alone` says that no other thread can be in a system call. */
bool vb_pins_possible(bool alone);
