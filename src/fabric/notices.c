/* Stores the rules of `verbena fault` in the fabric's file, and reads them back. */
#include "fabric/notices.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int vb_notices_post(const struct vb_notice *notices, size_t count)
{
	int fd = openat(vb_fabric_dir(), VB_FABRIC_FILE, O_WRONLY | O_APPEND | O_CLOEXEC);

	if (fd < 0)
		return errno;

	ssize_t written = write(fd, notices, count * sizeof(*notices));
	int err = written < 0 ? errno : (size_t)written < count * sizeof(*notices) ? ENOSPC : 0;

	/* Part of a notice would put all later ones out of step. */
	if (err && written > 0 && ftruncate(fd, lseek(fd, 0, SEEK_CUR) - written))
		err = errno;
	close(fd);
	return err;
}

bool vb_notice_read(unsigned index, struct vb_notice *notice)
{
	/* Not pread(), which is a cancellation point: the caller holds a lock. */
	long size = syscall(SYS_pread64, vb_fabric_file(), notice, sizeof(*notice),
			    sizeof(struct vb_fabric) + index * sizeof(*notice));

	notice->text[sizeof(notice->text) - 1] = '\0';
	return size == sizeof(*notice);
}

void vb_notices_attend(void (*act)(void))
{
	_Atomic uint32_t *attention = &vb_process_get(vb_self)->attention;

	if (!(atomic_load(attention) & VB_ATTENTION_NOTICE))
		return;
	if (act)
		act();
	atomic_fetch_and(attention, ~(uint32_t)VB_ATTENTION_NOTICE);
	/* Look again, because another notice may have come while the bit was still set. */
	if (act)
		act();
}
