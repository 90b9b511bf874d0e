/* What the shim's other files need for the calls that open a stream. */
#pragma once

#include <stdio.h>

/* freopen(), given libc's, for a path that may be one of ours. */
FILE *vb_reopen(FILE *(*real)(const char *, const char *, FILE *), const char *path,
		const char *mode, FILE *stream);
