/* Holds up writers with a userfaultfd, and blocks signals, while pages move. */
#include "memory/barrier.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/ioctl.h>

#include "fabric/settings.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFD_FEATURE_WP_HUGETLBFS_SHMEM
#define UFFD_FEATURE_WP_HUGETLBFS_SHMEM (1 << 12)
#endif

sigset_t vb_block_signals(void)
{
	sigset_t all, previous;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	return previous;
}

VB_UNCHECKED bool vb_populate(struct vb_range pages, bool writing)
{
	if (vb_advise(pages, writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return true;
	if (errno != EINVAL)
		return false;
	/* Before Linux 5.14. */
	for (uint64_t page = pages.start; page < pages.end; page += vb_page_size()) {
		volatile atomic_char *byte = vb_pointer(page);

		if (writing)
			atomic_fetch_or(byte, 0);
		else
			(void)atomic_load(byte);
	}
	return true;
}

/* A userfaultfd that nobody reads: a thread that writes to a protected page just waits. */
int vb_barrier_open(struct vb_range pages, bool pooled)
{
	struct uffdio_api api = { .api = UFFD_API,
				  .features = pooled ? UFFD_FEATURE_WP_HUGETLBFS_SHMEM : 0 };
	struct uffdio_register watch = { .range = { pages.start, vb_range_size(pages) },
					 .mode = UFFDIO_REGISTER_MODE_WP };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);

	/*
	 * A user-mode userfaultfd makes a system call that writes to the pages fail instead of
	 * wait. It is never used for moving out, where leaving a remnant does less harm.
	 */
	if (fd < 0 && !pooled && vb_settings()->memory == VB_MEMORY_SHARE)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
	if (fd >= 0 && (ioctl(fd, UFFDIO_API, &api) || ioctl(fd, UFFDIO_REGISTER, &watch)))
		vb_close(&fd);
	return fd;
}

bool vb_barrier_raise(int barrier, struct vb_range pages)
{
	struct uffdio_writeprotect protect = { .range = { pages.start, vb_range_size(pages) },
					       .mode = UFFDIO_WRITEPROTECT_MODE_WP };

	return !ioctl(barrier, UFFDIO_WRITEPROTECT, &protect);
}

void vb_barrier_wake(int barrier, struct vb_range pages)
{
	struct uffdio_range range = { pages.start, vb_range_size(pages) };

	if (barrier >= 0)
		ioctl(barrier, UFFDIO_WAKE, &range);
}
