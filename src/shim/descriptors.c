/*
 * The calls with which a program closes descriptors that it did not open. On rdma-core there would
 * be nothing at the numbers that we keep, so these calls leave them alone.
 */
#include "shim/descriptors.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/stderr.h"
#include "shim/next.h"
#include "shim/system_call.h"
#include "verbs/host_hooks.h"

/* libc's parameter names are reserved.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

VB_DEFINE_NEXT(close)
VB_DEFINE_NEXT(dup2)
VB_DEFINE_NEXT(dup3)

/*
 * Closing one of ours does nothing but succeeds, as a program that has listed /proc/self/fd
 * expects.
 */
VB_EXPORT int close(int fd)
{
	return verbena_descriptors.is_kept(fd) ? 0 : next_close()(fd);
}

static int close_whole_range(unsigned first, unsigned last, int flags)
{
	return (int)vb_system_call(SYS_close_range, (long[6]){ first, last, flags });
}

int vb_close_range(unsigned first, unsigned last, int flags)
{
	bool paused = verbena_pause_service();
	int result = first > last ? close_whole_range(first, last, flags) : 0;

	for (int kept; !result && first <= last; first = (unsigned)kept + 1) {
		kept = verbena_descriptors.next_kept(first);
		if (kept < 0 || (unsigned)kept > last) {
			result = close_whole_range(first, last, flags);
			break;
		}
		if ((unsigned)kept > first)
			result = close_whole_range(first, (unsigned)kept - 1, flags);
	}
	verbena_resume_service(paused);
	return result;
}

#if __GLIBC_PREREQ(2, 34)
VB_DEFINE_NEXT(closefrom)

VB_EXPORT int close_range(unsigned first, unsigned last, int flags)
{
	return vb_close_range(first, last, flags);
}

/* Not by close_range(), which an old kernel or a container may refuse. */
VB_EXPORT void closefrom(int first)
{
	bool paused = verbena_pause_service();

	first = VB_MAX(first, 0);
	for (int kept; (kept = verbena_descriptors.next_kept((unsigned)first)) >= 0; first++) {
		while (first < kept)
			vb_system_call(SYS_close, (long[6]){ first++ });
	}
	next_closefrom()(first);
	verbena_resume_service(paused);
}
#endif

void vb_before_replacing_descriptor(int number)
{
	if (verbena_descriptors.is_kept(number))
		verbena_vacate_descriptor(number);
}

int vb_after_replacing_descriptor(int result)
{
	if (result == STDERR_FILENO)
		verbena_stderr_chosen();
	return result;
}

VB_EXPORT int dup2(int fd, int number)
{
	vb_before_replacing_descriptor(number);
	return vb_after_replacing_descriptor(next_dup2()(fd, number));
}

VB_EXPORT int dup3(int fd, int number, int flags)
{
	vb_before_replacing_descriptor(number);
	return vb_after_replacing_descriptor(next_dup3()(fd, number, flags));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
