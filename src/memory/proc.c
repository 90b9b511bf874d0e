/* Reads this process's files in /proc through a descriptor that survives chroot(). */
#include "memory/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"

#define ROOT "/proc/"

static struct vb_descriptor root;

void vb_proc_hold(void)
{
	if (!vb_descriptor_is_set(root))
		root = vb_descriptor_keep(open(ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC));
}

void vb_proc_release(void)
{
	vb_descriptor_close(&root);
}

/* Returns the directory in which to look `*path` up. */
static int locate(const char **path)
{
	int fd = vb_descriptor_number(root);

	if (fd < 0)
		return AT_FDCWD;
	*path += strlen(ROOT);
	return fd;
}

int vb_proc_open(const char *path)
{
	int directory = locate(&path);

	return openat(directory, path, O_RDONLY | O_CLOEXEC);
}

bool vb_proc_read(const char *path, char *text, size_t size)
{
	int fd = vb_proc_open(path);
	ssize_t got = fd < 0 ? -1 : read(fd, text, size - 1);

	vb_close(&fd);
	text[VB_MAX(got, 0)] = '\0';
	return got >= 0;
}

bool vb_proc_read_link(const char *path, char *text, size_t size)
{
	int directory = locate(&path);
	ssize_t got = readlinkat(directory, path, text, size - 1);

	text[VB_MAX(got, 0)] = '\0';
	return got >= 0;
}

bool vb_proc_stat(const char *path, struct stat *status)
{
	int directory = locate(&path);

	return !fstatat(directory, path, status, 0);
}

bool vb_proc_all(const char *path, bool (*test)(int number, void *argument), void *argument)
{
	_Alignas(struct dirent64) char entries[2048];
	int fd = vb_proc_open(path);
	bool holds = fd >= 0;
	ssize_t size = 0;

	while (holds && (size = getdents64(fd, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; holds && at < size;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			holds = entry->d_name[0] == '.' ||
				test((int)strtol(entry->d_name, NULL, 10), argument);
			at += entry->d_reclen;
		}
	}
	vb_close(&fd);
	return holds && !size;
}
