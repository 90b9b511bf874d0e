/* Remembers which file the program chose as its stderr. */
#include "base/stderr.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/lifecycle.h"

static _Atomic uint64_t device, inode;

bool vb_stderr_is_intact(void)
{
	struct vb_file_id chosen = { device, inode };

	return ((chosen.device || chosen.inode) && vb_names_file(STDERR_FILENO, chosen)) ||
	       isatty(STDERR_FILENO);
}

/* Before any other constructor of ours, which may have something to say. */
VB_EARLY_CONSTRUCTOR static void note_stderr(void)
{
	int saved_errno = errno;
	struct vb_file_id chosen = vb_file_id_of(STDERR_FILENO);

	device = chosen.device;
	inode = chosen.inode;
	errno = saved_errno;
}

void verbena_stderr_chosen(void)
{
	/* A child of vfork() has our memory, but descriptors of its own. */
	if (!vb_is_vfork_child())
		note_stderr();
}
