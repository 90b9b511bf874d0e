/* rdma-core's helpers for reading sysfs, which its tools call. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "verbs/verbs.h"

VB_EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Returns the length of the file's text, without its last newline; or -1. */
VB_EXPORT int ibv_read_sysfs_file(const char *directory, const char *file, char *buffer,
				  size_t size)
{
	char path[PATH_MAX];

	if (!size || snprintf(path, sizeof(path), "%s/%s", directory, file) >= (int)sizeof(path))
		return vb_minus_one_on_error(EINVAL);

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;

	ssize_t length = read(fd, buffer, size - 1);

	close(fd);
	if (length > 0 && buffer[length - 1] == '\n')
		length--;
	if (length >= 0)
		buffer[length] = '\0';
	return (int)length;
}
