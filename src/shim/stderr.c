/*
 * The calls by which a program chooses a new stderr, where explanations then go. descriptors.c has
 * dup2() and dup3().
 */
#include "base/stderr.h"

#include <stdio.h>
#include <unistd.h>

#include "shim/next.h"
#include "shim/opening.h"

VB_DEFINE_NEXT(dup)
VB_DEFINE_NEXT(freopen)
VB_DEFINE_NEXT(freopen64)

static int note_number(int fd)
{
	if (fd == STDERR_FILENO)
		verbena_stderr_chosen();
	return fd;
}

static FILE *note_stream(FILE *stream)
{
	if (stream == stderr)
		note_number(fileno(stream));
	return stream;
}

/*
 * Programs dup() stdin or stdout to replace a closed stderr. Any other copy that gets descriptor 2
 * gets it by chance, and is not a new stderr.
 */
VB_EXPORT int dup(int fd)
{
	int copy = next_dup()(fd);

	return fd < STDERR_FILENO ? note_number(copy) : copy;
}

VB_EXPORT FILE *freopen(const char *filename, const char *modes, FILE *stream)
{
	return note_stream(vb_reopen(next_freopen(), filename, modes, stream));
}

VB_EXPORT FILE *freopen64(const char *filename, const char *modes, FILE *stream)
{
	return note_stream(vb_reopen(next_freopen64(), filename, modes, stream));
}
