/* Adds to the report and to the command's list of findings, which several processes share. */
#include "check/report_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/handover.h"

#define OPENING "{\"version\": 1, \"findings\": ["
#define CLOSING "\n]}\n"

enum {
	OPENING_LENGTH = sizeof(OPENING) - 1,
	CLOSING_LENGTH = sizeof(CLOSING) - 1
};

static bool holds(int fd, off_t offset, const char *text)
{
	char found[sizeof(OPENING)] = { 0 };

	return pread(fd, found, strlen(text), offset) > 0 && !strcmp(found, text);
}

/* Writes both texts and the closing. If that fails, the document ends at `offset` instead. */
static int write_end(int fd, off_t offset, const char *before, const char *object)
{
	const struct iovec parts[] = { { (char *)before, strlen(before) },
				       { (char *)object, strlen(object) },
				       { CLOSING, CLOSING_LENGTH } };
	ssize_t written = pwritev(fd, parts, VB_COUNT(parts), offset);

	if (written == (ssize_t)(parts[0].iov_len + parts[1].iov_len + CLOSING_LENGTH))
		return 0;

	int err = written < 0 ? errno : ENOSPC;

	if (ftruncate(fd, offset) || (offset && pwrite(fd, CLOSING, CLOSING_LENGTH, offset) < 0))
		return errno;
	return err;
}

static int update_locked(int fd, bool anew, const char *object)
{
	struct stat status;

	if (fstat(fd, &status))
		return errno;
	if (!S_ISREG(status.st_mode))
		return ESPIPE;
	if (anew || !status.st_size) {
		int err = ftruncate(fd, 0) ? errno : write_end(fd, 0, OPENING, "");

		if (err)
			return err;
		status.st_size = OPENING_LENGTH + CLOSING_LENGTH;
	}

	off_t end = status.st_size - CLOSING_LENGTH;

	if (!holds(fd, 0, OPENING) || !holds(fd, end, CLOSING))
		return EBADMSG;
	return object ? write_end(fd, end, end == OPENING_LENGTH ? "\n" : ",\n", object) : 0;
}

static int update(const char *path, bool anew, const char *object)
{
	int fd = vb_handover_open(path, O_RDWR | O_CREAT | O_NOCTTY | O_NONBLOCK, 0666);

	if (fd < 0)
		return errno;
	/* The process's own lock, because processes that changed user share one open file. */
	while (fcntl(fd, F_SETLKW, &(struct flock){ .l_type = F_WRLCK }) && errno == EINTR)
		continue;

	int err = update_locked(fd, anew, object);

	close(fd);
	return err;
}

int vb_report_file_prepare(const char *path, bool anew)
{
	return update(path, anew, NULL);
}

int vb_report_file_add(const char *path, const char *object)
{
	return update(path, false, object);
}

const char *vb_report_file_problem(int err)
{
	if (err == ESPIPE)
		return "it is not a regular file";
	return err == EBADMSG ? "it holds something other than a report" : strerror(err);
}

int vb_findings_file_add(const char *path, const char *object)
{
	const struct iovec line[] = { { (char *)object, strlen(object) }, { "\n", 1 } };
	int fd = vb_handover_open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600);

	if (fd < 0)
		return errno;

	ssize_t written = writev(fd, line, VB_COUNT(line));
	int err = written < 0 ? errno : (size_t)written <= line[0].iov_len ? ENOSPC : 0;

	close(fd);
	return err;
}
