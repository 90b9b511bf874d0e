/*
 * When main calls pthread_exit(), the process ends with its last thread. That would never happen
 * beside the service thread, so the service thread looks out for the moment.
 */
#pragma once

/* On the main thread, which in a forked child is the one that forked. */
void vb_last_thread_note_main(void);

/* Whenever the service thread has started. */
void vb_last_thread_watch(void);
