#pragma once

#include <stddef.h>

/*
 * Runs `body` in `count` threads that start together, and waits for them all. Each has a random
 * sequence of its own. A failed assertion in a thread aborts the executable.
 */
void run_threads(size_t count, void (*body)(size_t index, void *argument), void *argument);
