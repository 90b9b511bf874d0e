#include "memory/pool.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

static int pool_fd = -1;
static uint64_t pool_inode;

void vb_pool_open(void)
{
	struct rlimit file_size;
	struct stat status;

	/* Growing a file past the limit would raise SIGXFSZ. */
	if (pool_fd >= 0 || getrlimit(RLIMIT_FSIZE, &file_size) ||
	    file_size.rlim_cur < VB_POOL_SIZE)
		return;
	pool_fd = memfd_create(VB_POOL_NAME, MFD_CLOEXEC);
	if (pool_fd < 0 || ftruncate(pool_fd, VB_POOL_SIZE) || fstat(pool_fd, &status))
		vb_pool_close();
	else
		pool_inode = status.st_ino;
}

void vb_pool_close(void)
{
	vb_close(&pool_fd);
	pool_inode = 0;
}

int vb_pool_fd(void)
{
	return pool_fd;
}

uint64_t vb_pool_inode(void)
{
	return pool_inode;
}

struct vb_range vb_pool_next_data(struct vb_range positions)
{
	off_t data =
		vb_range_size(positions) ? lseek(pool_fd, (off_t)positions.start, SEEK_DATA) : -1;

	if (data < 0 || (uint64_t)data >= positions.end)
		return (struct vb_range){ 0 };

	uint64_t hole = (uint64_t)lseek(pool_fd, data, SEEK_HOLE);

	return (struct vb_range){ (uint64_t)data, VB_MIN(hole, positions.end) };
}

bool vb_pool_read(uint64_t position, struct vb_range into)
{
	struct vb_range left = { position, position + vb_range_size(into) };

	for (struct vb_range data; vb_range_size(data = vb_pool_next_data(left));
	     left.start = data.end) {
		if (!vb_file_transfer(pool_fd, data.start, into.start + (data.start - position),
				      vb_range_size(data), false))
			return false;
	}
	return true;
}

void vb_pool_discard(uint64_t position, uint64_t size)
{
	fallocate(pool_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)position,
		  (off_t)size);
}
