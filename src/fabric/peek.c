/* Mapping the fabric for one look. */
#include "fabric/peek.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cancellation.h"
#include "base/lifecycle.h"
#include "fabric/arena.h"
#include "fabric/sparse.h"

static int open_file(const struct vb_peek *peek, const char *name, int flags)
{
	return openat(vb_descriptor_number(peek->directory.files), name, flags | O_CLOEXEC);
}

static void *map_fabric(const struct vb_peek *peek)
{
	int fd = open_file(peek, VB_FABRIC_FILE, O_RDWR);

	if (fd < 0)
		return NULL;

	void *fabric = vb_map_sparse(fd, 0, sizeof(struct vb_fabric), NULL);

	close(fd);
	return fabric;
}

int vb_peek(int (*look)(const struct vb_peek *peek, void *argument), void *argument)
{
	VB_NO_CANCELLATION;
	VB_HOLD_UP_EXIT;
	struct vb_error error;
	struct vb_peek peek;

	if (!vb_settings_init(&error) ||
	    !vb_directory_join(&peek.directory, vb_settings(), &error)) {
		vb_log("%s", error.text);
		return error.code;
	}

	void *fabric = map_fabric(&peek);

	peek.fabric = fabric;

	int err = fabric ? look(&peek, argument) : errno;

	if (fabric)
		munmap(fabric, sizeof(struct vb_fabric));
	vb_directory_leave(&peek.directory);
	return err;
}

int vb_peek_open_arena(const struct vb_peek *peek, uint32_t slot)
{
	char name[VB_FILE_NAME_MAX];

	vb_arena_file(slot, name);
	return open_file(peek, name, O_RDONLY);
}

const struct vb_process *vb_peek_process(const struct vb_peek *peek, vb_pid id)
{
	if (VB_PID_SLOT(id) >= atomic_load(&peek->fabric->process_count))
		return NULL;

	const struct vb_process *process = &peek->fabric->processes[VB_PID_SLOT(id)];
	uint64_t life = atomic_load(&process->life);

	return life >> 32 == id && (life & FUTEX_TID_MASK) ? process : NULL;
}
