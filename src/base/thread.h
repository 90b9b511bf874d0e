/* The threads that the libraries run in other people's processes. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* With every signal blocked, so that the program's handlers run only in its own threads. */
static inline int vb_thread_start(pthread_t *thread, void *(*body)(void *), void *argument)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int err = pthread_create(thread, NULL, body, argument);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err;
}
