/* Looks for anything that could have pinned our pages: AIO, io_uring, O_DIRECT or a real NIC. */
#include "memory/pins.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "memory/extent.h"
#include "memory/proc.h"

/* Each extent is a shared mapping, which the search for rings has to step over. */
enum {
	FEW_EXTENTS = 64
};

/* The kernel counts lasting pins: io_uring's fixed buffers, and the regions of a real NIC. */
static bool has_counted_pins(void)
{
	static const char label[] = "\nVmPin:";
	/* The list of groups comes first, and may be long. */
	static char status[16384];

	if (!vb_proc_read("/proc/thread-self/status", status, sizeof(status)))
		return true;

	const char *line = strstr(status, label);

	return line && strtoull(line + strlen(label), NULL, 10);
}

/* Raw, because another thread may close `fd`, and ThreadSanitizer would report libc's call. */
static long stat_of_program(int fd, struct stat *status)
{
	return syscall(SYS_fstat, (long)fd, status);
}

static bool is_io_uring(int fd)
{
	char path[48], target[32];
	struct stat status = { 0 };

	/* An io_uring's inode has no file type, which rules most descriptors out cheaply. */
	if (stat_of_program(fd, &status) || (status.st_mode & S_IFMT))
		return false;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return vb_proc_read_link(path, target, sizeof(target)) && !strcmp(target, VB_IO_URING_NAME);
}

/* On a pipe, O_DIRECT only keeps messages apart. */
static bool is_direct(int fd)
{
	int flags = fcntl(fd, F_GETFL);
	struct stat status = { 0 };

	return flags >= 0 && (flags & O_DIRECT) && !stat_of_program(fd, &status) &&
	       !S_ISFIFO(status.st_mode);
}

static bool cannot_pin(int fd, void *alone)
{
	return vb_descriptor_is_kept(fd) ||
	       (!is_io_uring(fd) && (*(bool *)alone || !is_direct(fd)));
}

static bool host_uses_aio(void)
{
	char count[24];

	return !vb_proc_read("/proc/sys/fs/aio-nr", count, sizeof(count)) || count[0] != '0';
}

/* An AIO context has no descriptor, and an io_uring can do without its own. Both map a ring. */
static bool has_ring(void)
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;

	if (vb_extents_count() > FEW_EXTENTS && !host_uses_aio())
		return false;
	if (!vb_mappings_readable())
		return true;
	vb_mappings_walk_shared(&walk);
	while (vb_mappings_next(&walk, &mapping)) {
		if (mapping.io_ring)
			return true;
	}
	return false;
}

bool vb_pins_possible(bool alone)
{
	return has_ring() || has_counted_pins() ||
	       !vb_proc_all("/proc/thread-self/fd", cannot_pin, &alone);
}
