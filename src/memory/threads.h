/* The program's other threads, which may be using pages that we want to move. */
#pragma once

#include "memory/system.h"

/* Whether the caller and the service thread are the only threads. */
bool vb_threads_alone(void);

/* Says whether there is a service thread to count. */
void vb_threads_note_service(bool running);

/* Waits briefly to be alone, because a thread is still counted just after it has been joined. */
void vb_threads_await_alone(void);

/* Whether the main thread has called pthread_exit(). */
bool vb_threads_main_ended(void);

/* Whether a stack may reach down into the range, whose end is the end of a mapping. */
bool vb_threads_stack_in(struct vb_range range);

/* Waits a little for this process's other threads to leave their guards. False if one has not. */
bool vb_threads_leave_guards(void);
