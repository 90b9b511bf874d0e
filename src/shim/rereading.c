/*
 * The calls that read a file from its start. sysfs then shows the present value, and so a program
 * such as perftest keeps a counter open and reads it again and again. We cannot see the reads of a
 * stdio stream, so its value is that of the moment when it was opened or rewound.
 */

/* Fortified headers would define some of these functions themselves. */
#undef _FORTIFY_SOURCE

#include <stdio.h>

#include "shim/intercept.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void refresh(int fd, bool is_at_start)
{
	if (vb_unlikely(vb_has_made_stand_ins) && is_at_start)
		vb_stand_in_refresh(fd);
}

static void refresh_stream(FILE *stream, bool is_at_start)
{
	if (vb_unlikely(vb_has_made_stand_ins) && is_at_start) {
		int before = errno, fd = fileno(stream);

		errno = before;
		vb_stand_in_refresh(fd);
	}
}

#define REREAD(type, name, parameters, arguments, is_at_start, ...)  \
	VB_REAL_CALL(type, name, parameters, arguments, __VA_ARGS__) \
	VB_EXPORT type name parameters                               \
	{                                                            \
		refresh(fd, is_at_start);                            \
		return real_##name arguments;                        \
	}

#define SEEK(name)                                                                    \
	REREAD(off_t, name, (int fd, off_t offset, int whence), (fd, offset, whence), \
	       !offset && whence == SEEK_SET, SYS_lseek, fd, offset, whence)

#define READ(name, checked)                                                                    \
	REREAD(ssize_t, name, (int fd, void *to, size_t size, off_t offset),                   \
	       (fd, to, size, offset), !offset, SYS_pread64, fd, to, size, offset)             \
	REREAD(ssize_t, checked, (int fd, void *to, size_t size, off_t offset, size_t room),   \
	       (fd, to, size, offset, room), !offset, SYS_pread64, fd, to, VB_MIN(size, room), \
	       offset)

#define SEEK_STREAM(name)                                                     \
	VB_REAL_FUNCTION(int, name, (FILE * stream, long offset, int whence), \
			 (stream, offset, whence))                            \
	VB_EXPORT int name(FILE *stream, long offset, int whence)             \
	{                                                                     \
		refresh_stream(stream, !offset && whence == SEEK_SET);        \
		return real_##name(stream, offset, whence);                   \
	}

SEEK(lseek)
SEEK(lseek64)
READ(pread, __pread_chk)
READ(pread64, __pread64_chk)
SEEK_STREAM(fseek)
SEEK_STREAM(fseeko)
SEEK_STREAM(fseeko64)

VB_COLD static void refresh_before_reading(int fd)
{
	int before = errno;

	if (vb_stand_in_at(fd) && !real_lseek(fd, 0, SEEK_CUR))
		vb_stand_in_refresh(fd);
	*vb_due_slot(fd) = 0;
	errno = before;
}

#define READ_ON(name, parameters, arguments, ...)                                               \
	VB_REAL_CALL(ssize_t, name, parameters, arguments, __VA_ARGS__)                         \
	VB_EXPORT ssize_t name parameters                                                       \
	{                                                                                       \
		if (vb_unlikely(vb_has_made_stand_ins) && *vb_due_slot(fd) == (unsigned)fd + 1) \
			refresh_before_reading(fd);                                             \
		return real_##name arguments;                                                   \
	}

READ_ON(read, (int fd, void *to, size_t size), (fd, to, size), SYS_read, fd, to, size)
READ_ON(__read_chk, (int fd, void *to, size_t size, size_t room), (fd, to, size, room), SYS_read,
	fd, to, VB_MIN(size, room))

VB_DEFINE_NEXT(rewind)

VB_EXPORT void rewind(FILE *stream)
{
	refresh_stream(stream, true);
	next_rewind()(stream);
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
