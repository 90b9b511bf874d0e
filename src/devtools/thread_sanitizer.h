/*
 * For a program that is built with ThreadSanitizer, on libraries that are not.
 *
 * The sanitizer sees only the libc calls of such a library. It would take our copies and frees for
 * races, since it cannot see the atomics that order them, and our mutexes for order between threads
 * of the program, which hides real races. So we hide those calls, and state the order that verbs
 * give.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False if the libraries are instrumented too, because the sanitizer then sees everything. */
bool vb_tsan_is_present(void);

enum vb_tsan_locks {
	VB_TSAN_HIDE_LOCKS,
	VB_TSAN_SHOW_LOCKS
};

/* Hides the libc calls of the calling library. Its first constructor calls this. */
void vb_tsan_hide_library(enum vb_tsan_locks locks);

/* What a thread did before it released a key comes before what follows an acquire of that key. */
void vb_tsan_release(uintptr_t key);
void vb_tsan_acquire(uintptr_t key);

/* The same for an object, or NULL. This order ends when it is freed, so no other inherits it. */
void vb_tsan_release_object(const void *object);
void vb_tsan_acquire_object(const void *object);
