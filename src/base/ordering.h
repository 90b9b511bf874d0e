/*
 * Order that the kernel gives: what a thread did before it sent a packet comes before
 * what the receiver does next. ThreadSanitizer sees that in libc's calls, but not in raw ones.
 */
#pragma once

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define VB_THREAD_SANITIZER
#endif
#endif

#if defined(VB_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#define vb_note_sending(medium) __tsan_release((void *)(medium))
#define vb_note_received(medium) __tsan_acquire((void *)(medium))
#else
#define vb_note_sending(medium) ((void)(medium))
#define vb_note_received(medium) ((void)(medium))
#endif
