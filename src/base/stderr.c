#include "base/stderr.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/descriptor.h"

static _Atomic uint64_t device, inode;
static _Atomic pid_t process;

bool vb_stderr_is_intact(void)
{
	struct vb_file_id chosen = { device, inode };

	return ((chosen.device || chosen.inode) && vb_names_file(STDERR_FILENO, chosen)) ||
	       isatty(STDERR_FILENO);
}

void verbena_stderr_chosen(void)
{
	/* A child of vfork() has our memory, but descriptors of its own. */
	if (getpid() != process)
		return;

	int saved_errno = errno;
	struct vb_file_id chosen = vb_file_id_of(STDERR_FILENO);

	device = chosen.device;
	inode = chosen.inode;
	errno = saved_errno;
}

static void note_process(void)
{
	process = getpid();
}

/* Before any other constructor of ours, which may have something to say. */
__attribute__((constructor(101))) static void note_first_stderr(void)
{
	note_process();
	pthread_atfork(NULL, NULL, note_process);
	verbena_stderr_chosen();
}
