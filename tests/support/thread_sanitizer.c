/* What a suite needs in order to run under ThreadSanitizer. Without that, none of it has effect. */
#include <stdlib.h>

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
const char *__tsan_default_options(void)
{
	/* A forked peer starts a service thread of its own. */
	return "die_after_fork=0 allow_addr2line=1 atexit_sleep_ms=0";
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern void __tsan_init(void) __attribute__((weak));

/*
 * The sanitizer starts a symbolizer for its reports, which could not load instrumented libraries.
 */
__attribute__((constructor)) static void spare_the_symbolizer(void)
{
	if (__tsan_init)
		unsetenv("LD_PRELOAD");
}
