/* Builds the environment variables that put a program on Verbena. */
#include "cli/environment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/libraries.h"
#include "cli/real.h"
#include "cli/report.h"
#include "shim/dat_registry.h"

static void visit_settings(void (*visit)(const struct vb_variable *variable))
{
	static const char prefix[] = "VERBENA_";

	for (char **entry = environ; *entry; entry++) {
		size_t length = strspn(*entry, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_");
		if (strncmp(*entry, prefix, strlen(prefix)) != 0 || (*entry)[length] != '=')
			continue;

		char *name = vb_text("%.*s", (int)length, *entry);
		visit(&(struct vb_variable){ .name = name, .value = *entry + length + 1 });
		free(name);
	}
}

void vb_environment_visit(void (*visit)(const struct vb_variable *variable))
{
	char *directory = vb_library_directory();
	bool is_real = vb_real_wanted();
	char *preload = is_real ? vb_real_preload_list(directory) : vb_preload_list(directory);
	const struct vb_variable lists[] = {
		/*
		 * For dlopen("libibverbs.so"), a name that a preloaded library does not answer to.
		 */
		{ "LD_LIBRARY_PATH", is_real ? NULL : directory, ":", NULL },
		/* For programs whose DT_RPATH would win over LD_LIBRARY_PATH. */
		{ "LD_PRELOAD", preload, ": ", vb_is_preloaded_library },
		/* GCC's ASan otherwise refuses to start behind any preloaded library. */
		{ "ASAN_OPTIONS", "verify_asan_link_order=0", ":", NULL },
		/*
		 * Our thread makes every fork one of several threads, whose child TSan would end.
		 */
		{ "TSAN_OPTIONS", "die_after_fork=0", ":", NULL },
		/* Adds our uDAPL provider to those that libdat2 would have found. */
		{ "DAT_OVERRIDE", is_real ? NULL : VB_DAT_REGISTRY, ":", NULL },
	};

	for (size_t i = 0; i < VB_COUNT(lists); i++) {
		if (lists[i].value)
			visit(&lists[i]);
	}
	visit_settings(visit);
	free(preload);
	free(directory);
}

char *vb_variable_merge(const struct vb_variable *variable)
{
	const char *current = getenv(variable->name);

	if (!variable->separators || !current || !*current)
		return vb_text("%s", variable->value);

	/* This is as long as the result can be. The entries that stay are written over it. */
	char *merged = vb_text("%s:%s", variable->value, current);
	char *end = merged + strlen(variable->value);
	char *entries = vb_text("%s", current);

	*end = '\0';
	for (char *rest = entries; rest;) {
		const char *entry = strsep(&rest, variable->separators);
		if (strcmp(entry, variable->value) != 0 &&
		    !(variable->replaces && variable->replaces(entry)))
			end = stpcpy(stpcpy(end, ":"), entry);
	}
	free(entries);
	return merged;
}

void vb_environment_set(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		vb_die(VB_EXIT_SETUP, "cannot set %s: %s", name, strerror(errno));
}

void vb_environment_make_absolute(const char *variable)
{
	const char *path = getenv(variable);
	if (!path || !*path || *path == '/')
		return;

	char *current = getcwd(NULL, 0);
	if (!current)
		vb_die(VB_EXIT_SETUP, "%s is relative to a directory that I cannot find: %s",
		       variable, strerror(errno));

	char *absolute = vb_text("%s/%s", current, path);
	vb_environment_set(variable, absolute);
	free(absolute);
	free(current);
}
