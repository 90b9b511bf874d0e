/* Runs before the program changes its descriptors, its user or its root. */
#include "verbs/host_hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cancellation.h"
#include "base/clock.h"
#include "base/handover.h"
#include "base/lifecycle.h"
#include "base/spin.h"
#include "base/spool.h"
#include "check/describer.h"
#include "check/settings.h"
#include "fabric/service.h"
#include "fault/tally.h"
#include "memory/region.h"

/* The caller may be a signal handler, in a thread that the service thread is waiting for. */
#define PAUSE_PATIENCE (100 * VB_MILLISECOND)

const struct vb_descriptor_services verbena_descriptors = {
	.keep = vb_descriptor_keep,
	.number = vb_descriptor_number,
	.close = vb_descriptor_close,
	.is_kept = vb_descriptor_is_kept,
	.next_kept = vb_descriptor_next_kept,
	.file_id_of = vb_file_id_of,
	.names_file = vb_names_file,
};

bool verbena_pause_service(void)
{
	uint64_t deadline = vb_now() + PAUSE_PATIENCE;
	int saved_errno = errno;
	bool paused = false;

	for (unsigned rounds = 0;
	     vb_self && !(paused = vb_service_try_pause()) && vb_now() < deadline;)
		vb_back_off(&rounds);
	errno = saved_errno;
	return paused;
}

void verbena_resume_service(bool paused)
{
	if (paused)
		vb_service_resume();
}

void verbena_vacate_descriptor(int fd)
{
	int saved_errno = errno;

	/* A child of vfork() shares our table, but has descriptors of its own. */
	if (vb_is_vfork_child())
		return;

	bool paused = verbena_pause_service();

	vb_descriptor_vacate(fd);
	verbena_resume_service(paused);
	errno = saved_errno;
}

/* The files that a process opens by path when it has something to report. */
static const struct output {
	const char *variable;
	int flags;
	mode_t mode;
} outputs[] = {
	{ "VERBENA_LOG", O_WRONLY | O_CREAT | O_APPEND, DEFFILEMODE },
	{ "VERBENA_STATS", O_WRONLY | O_CREAT | O_APPEND, DEFFILEMODE },
	{ VB_STATS_SPOOL_VARIABLE, O_RDWR | O_NOFOLLOW, 0 },
	{ VB_TRACE_SPOOL_VARIABLE, O_RDWR | O_NOFOLLOW, 0 },
	{ "VERBENA_CAPTURE", O_WRONLY | O_CREAT | O_APPEND, 0600 },
	{ VB_REPORT_VARIABLE, O_RDWR | O_CREAT, DEFFILEMODE },
	{ VB_ERRORS_VARIABLE, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600 },
	{ VB_SUPPRESS_VARIABLE, O_RDONLY | O_NONBLOCK, 0 },
	{ VB_TALLY_VARIABLE, O_RDWR, 0 },
};

_Static_assert(VB_COUNT(outputs) + 2 <= VB_HANDOVER_FILES,
	       "the fabric and the command are handed over too");

/* The process may open its first device only later, or its children may. */
static void hand_over(void)
{
	struct vb_handover_file files[VB_HANDOVER_FILES];
	struct vb_settings settings;
	struct vb_error error;
	size_t count = 0;

	/* A bad setting is reported when a device is opened. */
	if (!vb_settings_load(&settings, &error))
		return;

	const struct vb_guest_key key = vb_guest_key_for(&settings);

	if (vb_handover_find(key.text) >= 0)
		return;

	int invitation = vb_directory_invite(&settings, &error);

	if (invitation < 0) {
		vb_log("pid %d (%s) is changing its user or root, and will lose its fabric: %s",
		       getpid(), program_invocation_short_name, error.text);
		return;
	}
	files[count++] = (struct vb_handover_file){ key.text, invitation };
	for (const struct output *output = outputs; output < outputs + VB_COUNT(outputs);
	     output++) {
		const char *path = getenv(output->variable);

		if (path && *path)
			files[count++] = (struct vb_handover_file){
				path, vb_handover_open(path, output->flags | O_NOCTTY, output->mode)
			};
	}
	if (vb_check_wanted()) {
		const char *path = vb_describer_path();

		files[count++] =
			(struct vb_handover_file){ path, vb_handover_open(path, O_RDONLY, 0) };
	}
	vb_handover_set(files, count);
}

void verbena_before_changing_user(void)
{
	VB_NO_CANCELLATION;
	int saved_errno = errno;

	if (vb_is_vfork_child())
		return;
	if (!geteuid())
		hand_over();
	vb_memory_before_changing_user();
	errno = saved_errno;
}

void verbena_before_changing_root(void)
{
	VB_NO_CANCELLATION;
	int saved_errno = errno;

	if (vb_is_vfork_child())
		return;
	hand_over();
	errno = saved_errno;
}
