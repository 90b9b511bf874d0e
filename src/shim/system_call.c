/* Intercepts syscall(), which daemons use for calls that an older libc has no wrapper for. */
#include "shim/system_call.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/descriptors.h"
#include "shim/identity.h"
#include "shim/next.h"
#include "verbs/host_hooks.h"

enum {
	LARGEST_ERRNO = 4095
};

static __typeof__(syscall) *_Atomic next_syscall;

__attribute__((constructor)) static void find_syscall(void)
{
	next_syscall = vb_next_or("syscall", NULL);
}

/* For callers that come before the constructor. They may be allocators, which dlsym() may call. */
static long enter_kernel(long number, const long arguments[6])
{
#if defined(__x86_64__)
	register long fourth __asm__("r10") = arguments[3];
	register long fifth __asm__("r8") = arguments[4];
	register long sixth __asm__("r9") = arguments[5];

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(fourth),
			   "r"(fifth), "r"(sixth)
			 : "rcx", "r11", "memory");
	return number;
#else
	register long call __asm__("x8") = number;
	register long first __asm__("x0") = arguments[0];
	register long second __asm__("x1") = arguments[1];
	register long third __asm__("x2") = arguments[2];
	register long fourth __asm__("x3") = arguments[3];
	register long fifth __asm__("x4") = arguments[4];
	register long sixth __asm__("x5") = arguments[5];

	__asm__ volatile("svc 0"
			 : "+r"(first)
			 : "r"(call), "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth)
			 : "memory");
	return first;
#endif
}

long vb_system_call(long number, const long arguments[6])
{
	if (next_syscall)
		return next_syscall(number, arguments[0], arguments[1], arguments[2], arguments[3],
				    arguments[4], arguments[5]);

	long result = enter_kernel(number, arguments);

	if (result >= 0 || result < -LARGEST_ERRNO)
		return result;
	errno = (int)-result;
	return -1;
}

/* Like libc's, it reads six arguments however many there are.
 * NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((no_sanitize("address"))) VB_EXPORT long syscall(long number, ...)
{
	long arguments[6];
	va_list list;

	va_start(list, number);
	for (size_t i = 0; i < VB_COUNT(arguments); i++)
		arguments[i] = va_arg(list, long);
	va_end(list);
	switch (number) {
	case SYS_close:
		if (verbena_descriptors.is_kept((int)arguments[0]))
			return 0;
		break;
	case SYS_close_range:
		return vb_close_range((unsigned)arguments[0], (unsigned)arguments[1],
				      (int)arguments[2]);
#ifdef SYS_dup2
	case SYS_dup2:
#endif
	case SYS_dup3:
		vb_before_replacing_descriptor((int)arguments[1]);
		return vb_after_replacing_descriptor((int)vb_system_call(number, arguments));
	case SYS_setuid:
	case SYS_setfsuid:
		vb_before_setting_users((uid_t)arguments[0], (uid_t)-1, (uid_t)-1);
		break;
	case SYS_setreuid:
	case SYS_setresuid:
		vb_before_setting_users((uid_t)arguments[0], (uid_t)arguments[1],
					number == SYS_setresuid ? (uid_t)arguments[2] : (uid_t)-1);
		break;
	case SYS_chroot:
		verbena_before_changing_root();
		break;
	default:
		break;
	}
	return vb_system_call(number, arguments);
}
