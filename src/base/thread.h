/* The threads that the libraries run in other people's processes. */
#pragma once

#include <link.h>
#include <pthread.h>
#include <signal.h>

enum {
	/* The default of 8 MiB would all become resident under mlockall(). */
	VB_THREAD_STACK_SIZE = 512 << 10
};

/* libc takes a thread's thread-local variables out of its stack. */
static inline int vb_add_thread_local_size(struct dl_phdr_info *object, size_t unused, void *size)
{
	(void)unused;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		if (object->dlpi_phdr[i].p_type == PT_TLS)
			*(size_t *)size +=
				object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
	}
	return 0;
}

static size_t vb_thread_stack_size = VB_THREAD_STACK_SIZE;

/* At load time, because a forked child may find the loader's lock held for ever. */
__attribute__((constructor)) static void vb_measure_thread_locals(void)
{
	dl_iterate_phdr(vb_add_thread_local_size, &vb_thread_stack_size);
}

/* With every signal blocked, so that the program's handlers run only in its own threads. */
static inline int vb_thread_start(pthread_t *thread, void *(*body)(void *), void *argument)
{
	pthread_attr_t attributes;
	sigset_t all, before;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, vb_thread_stack_size);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int err = pthread_create(thread, &attributes, body, argument);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	return err;
}
