/* Refuses or reports a call that Linux would not accept. */
#include "base/portability.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/explain.h"

static atomic_bool is_strict;
static vb_portability_listener *_Atomic current_listener;

void vb_portability_set_strict(bool strict)
{
	is_strict = strict;
}

void vb_portability_listen(vb_portability_listener *listener)
{
	current_listener = listener;
}

bool verbena_portability_matters(void)
{
	return is_strict || current_listener;
}

VB_PRINTF(2, 0) static int decide(struct vb_unportable what, const char *format, va_list arguments)
{
	vb_portability_listener *listener = current_listener;
	char reason[256];

	if (!verbena_portability_matters())
		return 0;
	vsnprintf(reason, sizeof(reason), format, arguments);
	what.reason = reason;
	if (listener)
		listener(&what);
	return is_strict ? vb_refuse(what.err, "%s", reason) : 0;
}

int verbena_unportable(int err, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	err = decide((struct vb_unportable){ .err = err }, format, arguments);
	va_end(arguments);
	return err;
}

int vb_unportable_here(int err, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	err = decide((struct vb_unportable){ .err = err, .depends_on_host = true }, format,
		     arguments);
	va_end(arguments);
	return err;
}

bool verbena_is_capable(unsigned capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, sets) &&
	       (sets[CAP_TO_INDEX(capability)].effective & (1U << capability % 32));
}
