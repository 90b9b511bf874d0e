/* Hides this library's calls to libc from a program's ThreadSanitizer. */
#include "devtools/thread_sanitizer.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/ordering.h"
#include "devtools/imports.h"

#define WEAK __attribute__((weak, visibility("default")))

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
WEAK void __tsan_acquire(void *address);
WEAK void __tsan_release(void *address);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
/* Despite their names, the first two also cover reads. */
WEAK void AnnotateIgnoreWritesBegin(const char *file, int line);
WEAK void AnnotateIgnoreWritesEnd(const char *file, int line);
WEAK void AnnotateIgnoreSyncBegin(const char *file, int line);
WEAK void AnnotateIgnoreSyncEnd(const char *file, int line);

bool vb_tsan_is_present(void)
{
#if defined(VB_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
	return false;
#else
	return __tsan_acquire && __tsan_release && AnnotateIgnoreWritesBegin &&
	       AnnotateIgnoreSyncBegin;
#endif
}

/*
 * The sanitizer keeps order at addresses, and forgets it when they are freed. So each key stands
 * for a byte here. Two keys that share one can hide a race, but never make one up.
 */
enum {
	KEY_BITS = 20
};
static char *key_bytes;

static void *address_of(uintptr_t key)
{
	return &key_bytes[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - KEY_BITS)];
}

void vb_tsan_release(uintptr_t key)
{
	if (key_bytes)
		__tsan_release(address_of(key));
}

void vb_tsan_acquire(uintptr_t key)
{
	if (key_bytes)
		__tsan_acquire(address_of(key));
}

void vb_tsan_release_object(const void *object)
{
	if (key_bytes && object)
		__tsan_release((void *)object);
}

void vb_tsan_acquire_object(const void *object)
{
	if (key_bytes && object)
		__tsan_acquire((void *)object);
}

static void begin_ignoring(void)
{
	AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
	AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
}

static void end_ignoring(void *unused VB_UNUSED)
{
	AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
	AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

/*
 * These calls must pass through the sanitizer, which is told to ignore them. It owns the heap and
 * the address space, and it runs a signal's handler only when it knows that the thread waits.
 */
#define IGNORED_CALLS(X)  \
	X(malloc)         \
	X(calloc)         \
	X(realloc)        \
	X(reallocarray)   \
	X(aligned_alloc)  \
	X(posix_memalign) \
	X(free)           \
	X(fclose)         \
	X(mmap)           \
	X(munmap)         \
	X(read)           \
	X(recv)           \
	X(recvmsg)        \
	X(eventfd_read)   \
	X(poll)           \
	X(ppoll)          \
	X(epoll_wait)

/* Each takes at most six integers or pointers, which travel in registers. */
typedef long libc_call(long, long, long, long, long, long);

static long call_ignored(libc_call *call, const long arguments[6])
{
	long result;

	begin_ignoring();
	/* The sanitizer ends a program whose thread is cancelled while it is being ignored. */
	pthread_cleanup_push(end_ignoring, NULL);
	result = call(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
		      arguments[5]);
	pthread_cleanup_pop(true);
	return result;
}

#define DEFINE_WRAPPER(name)                                                                 \
	static void *intercepted_##name;                                                     \
	static long ignored_##name(long a, long b, long c, long d, long e, long f)           \
	{                                                                                    \
		return call_ignored(intercepted_##name, (const long[]){ a, b, c, d, e, f }); \
	}
IGNORED_CALLS(DEFINE_WRAPPER)

#define LIST_WRAPPER(name) { #name, ignored_##name, &intercepted_##name },
static const struct {
	const char *name;
	libc_call *wrapper;
	void **intercepted;
} wrappers[] = { IGNORED_CALLS(LIST_WRAPPER) };

/* The sanitizer has to follow threads, signals, libraries and the heap, so it still sees these. */
static const char *const shown_calls[] = {
	"pthread_create",
	"pthread_*join*",
	"pthread_detach",
	"pthread_exit",
	"pthread_setname_np",
	"pthread_sigmask",
	"pthread_kill",
	"sig*",
	"*fork",
	"*exit",
	"*sleep",
	"pause",
	"dlopen",
	"dlclose",
	"*addrinfo",
	"*ifaddrs",
	"*alloc",
	"*memalign",
	"mmap64",
	"mremap",
	NULL,
};
static const char *const lock_calls[] = { "pthread_*", "sem_*", NULL };

static bool is_among(const char *name, const char *const *patterns)
{
	while (*patterns && fnmatch(*patterns, name, 0))
		patterns++;
	return *patterns;
}

static void *libc;
static bool shows_locks;

static void *choose_binding(const char *name, void *bound)
{
	char interceptor[128];

	for (size_t i = 0; i < VB_COUNT(wrappers); i++) {
		if (!strcmp(name, wrappers[i].name)) {
			*wrappers[i].intercepted = bound;
			return wrappers[i].wrapper;
		}
	}
	snprintf(interceptor, sizeof(interceptor), "__interceptor_%s", name);
	if (is_among(name, shown_calls) || (shows_locks && is_among(name, lock_calls)) ||
	    !dlsym(RTLD_DEFAULT, interceptor))
		return bound;

	void *direct = dlsym(libc, name);

	return direct ? direct : bound;
}

void vb_tsan_hide_library(enum vb_tsan_locks locks)
{
	if (!vb_tsan_is_present())
		return;
	key_bytes = malloc(1 << KEY_BITS);
	shows_locks = locks == VB_TSAN_SHOW_LOCKS;
	libc = dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD);
	if (libc)
		vb_rebind_imports(choose_binding);
	/* The program's next dlerror() must not report a name that we did not find. */
	dlerror();
}
