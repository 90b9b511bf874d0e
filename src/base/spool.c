/* Maps a spool, and takes its locks. */
#include "base/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/handover.h"

bool vb_spool_lock(int fd, off_t lock, short type, bool wait)
{
	struct flock range = { .l_type = type, .l_start = lock, .l_len = 1 };

	while (fcntl(fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range)) {
		if (errno != EINTR)
			return false;
	}
	return true;
}

bool vb_spool_is_locked(int fd, off_t lock)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = lock, .l_len = 1 };

	return !fcntl(fd, F_OFD_GETLK, &range) && range.l_type != F_UNLCK;
}

struct vb_spool *vb_spool_map(int fd, size_t record_size)
{
	uint64_t start[2]; /* the magic and the capacity */
	struct stat status;

	if (fstat(fd, &status) || pread(fd, start, sizeof(start), 0) != sizeof(start) ||
	    start[0] != VB_SPOOL_MAGIC || start[1] > UINT32_MAX ||
	    (uint64_t)status.st_size < VB_SPOOL_HEADER_SIZE + start[1] * record_size) {
		errno = EINVAL;
		return NULL;
	}

	void *spool = mmap(NULL, VB_SPOOL_HEADER_SIZE + start[1] * record_size,
			   PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return spool == MAP_FAILED ? NULL : spool;
}

struct vb_spool *vb_spool_join(const char *variable, size_t record_size)
{
	const char *path = getenv(variable);
	struct vb_spool *spool = NULL;
	int saved_errno = errno;
	int fd = path && *path ? vb_handover_open(path, O_RDWR | O_NOFOLLOW, 0) : -1;

	if (fd >= 0) {
		if (vb_spool_lock(fd, VB_SPOOL_USERS, F_RDLCK, false))
			spool = vb_spool_map(fd, record_size);
		close(fd);
	}
	errno = saved_errno;
	return spool;
}
