/* Finds this installation's libraries, and names them for the dynamic loader. */
#include "cli/libraries.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check/settings.h"
#include "cli/report.h"

/*
 * In load order. LD_PRELOAD cannot hold a space, so under such a directory the loader gets a bare
 * name to look up in LD_LIBRARY_PATH. That is an alias which only we have: a program's DT_RPATH is
 * searched first, and may hold another libibverbs.so.1.
 */
static const struct library {
	const char *file;
	const char *alias;
	bool is_for_checking;
} preloaded[] = {
	{ "libverbena-shim.so", "libverbena-shim.so", false },
	{ "libverbena-watch.so", "libverbena-watch.so", true },
	{ "libibverbs.so.1", "libverbena-ibverbs.so", false },
	{ "librdmacm.so.1", "libverbena-rdmacm.so", false },
	{ NULL, NULL, false },
};

char *vb_library_directory(void)
{
	char *executable = realpath("/proc/self/exe", NULL);
	if (!executable)
		vb_die(VB_EXIT_SETUP, "cannot find my libraries: /proc/self/exe: %s",
		       strerror(errno));

	const char *prefix = dirname(dirname(executable));
	char *directory = vb_text("%s/" VB_LIBRARY_DIR, strcmp(prefix, "/") != 0 ? prefix : "");
	free(executable);

	const char *special = strpbrk(directory, ":;$\n");
	if (special)
		vb_die(VB_EXIT_SETUP,
		       "the dynamic loader cannot use %s, which contains '%c'; move Verbena",
		       directory, *special);
	return directory;
}

/* The loader only warns of a missing preload, and would run the program on the system's verbs. */
static char *preload_entry(const char *directory, const struct library *library)
{
	bool by_alias = strchr(directory, ' ');
	char *path = vb_text("%s/%s", directory, by_alias ? library->alias : library->file);

	if (access(path, R_OK))
		vb_die(VB_EXIT_SETUP, "cannot load %s: %s", path, strerror(errno));
	if (!by_alias)
		return path;
	free(path);
	return vb_text("%s", library->alias);
}

char *vb_preload_list(const char *directory)
{
	char *list = preload_entry(directory, &preloaded[0]);

	for (const struct library *library = &preloaded[1]; library->file; library++) {
		if (library->is_for_checking && !vb_check_wanted())
			continue;

		char *entry = preload_entry(directory, library);
		char *longer = vb_text("%s:%s", list, entry);

		free(entry);
		free(list);
		list = longer;
	}
	return list;
}

bool vb_is_preloaded_library(const char *entry)
{
	const char *slash = strrchr(entry, '/');
	const char *name = slash ? slash + 1 : entry;

	if (!strncmp(name, "libverbena-real", strlen("libverbena-real")))
		return true;
	for (const struct library *library = preloaded; library->file; library++)
		if (!strcmp(name, library->file) || !strcmp(name, library->alias))
			return true;
	return false;
}
