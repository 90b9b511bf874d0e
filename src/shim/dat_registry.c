/*
 * libdat2 reads its providers from one file, so adding ours would take a merged copy on disk that
 * nobody could remove. Instead its fopen gets that copy from memory. The provider cannot do this
 * itself, because libdat2 reads the file while it loads.
 */
#include "shim/dat_registry.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME "verbena"

/* Returns whether one of the entries has our name. */
static bool copy_entries(FILE *merged, FILE *users)
{
	char *line = NULL;
	size_t size = 0;
	bool has_our_name = false;

	while (getline(&line, &size, users) > 0) {
		const char *name = line + strspn(line, " \t\"");

		has_our_name |= strcspn(name, " \t\"") == strlen(NAME) &&
				!strncmp(name, NAME, strlen(NAME));
		fputs(line, merged);
	}
	free(line);
	return has_our_name;
}

/* The provider lies beside this library. */
static void add_our_entry(FILE *merged)
{
	Dl_info self;
	const char *path = dladdr((void *)add_our_entry, &self) ? self.dli_fname : "";
	const char *slash = strrchr(path, '/');

	fputs("\n" NAME " u2.0 nonthreadsafe default \"", merged);
	for (; slash && path <= slash; path++) {
		if (*path == '"' || *path == '\\')
			fputc('\\', merged);
		fputc(*path, merged);
	}
	fputs("libverbena-dat.so\" verbena.2.0 \"\" \"\"\n", merged);
}

static FILE *stream_of(const char *text, size_t size)
{
	FILE *stream = fmemopen(NULL, size + 1, "w+");

	if (stream) {
		fwrite(text, 1, size, stream);
		rewind(stream);
	}
	return stream;
}

static FILE *open_merged(const char *override)
{
	char *text = NULL;
	size_t size = 0;
	FILE *merged = open_memstream(&text, &size);

	if (!merged)
		return NULL;

	FILE *users = fopen(*override ? override + 1 : "/etc/dat.conf", "re");

	if (!users || !copy_entries(merged, users))
		add_our_entry(merged);
	if (users)
		fclose(users);

	FILE *stream = fclose(merged) ? NULL : stream_of(text, size);

	free(text);
	return stream;
}

bool vb_is_dat_registry(const char *path)
{
	const size_t length = strlen(VB_DAT_REGISTRY);

	/* As in vb_path_may_be_ours(), the compiler must not assume that there is a path. */
	__asm__("" : "+r"(path));
	return path && !strncmp(path, VB_DAT_REGISTRY, length) &&
	       (!path[length] || path[length] == ':') && path == getenv("DAT_OVERRIDE");
}

FILE *vb_open_dat_registry(const char *path)
{
	return open_merged(path + strlen(VB_DAT_REGISTRY));
}
