/* The variables that put a program on Verbena. `run` sets them and `env` prints them. */
#pragma once

#include <stdbool.h>

struct vb_variable {
	const char *name;
	const char *value;
	/* Set for a list, where `value` goes in front of what the user has. Any of these ends an
	 * entry. */
	const char *separators;
	/*
	 * Picks the user's entries that `value` replaces, beyond one that equals it. May be NULL.
	 */
	bool (*replaces)(const char *entry);
};

/* Calls `visit` for each variable of the set-up. */
void vb_environment_visit(void (*visit)(const struct vb_variable *variable));

/* Returns, as a new string, what the variable must become. Applying it twice changes nothing. */
char *vb_variable_merge(const struct vb_variable *variable);

/* setenv that fails the command. */
void vb_environment_set(const char *name, const char *value);

/* For a variable that holds a path: the program may change directory before it is used. */
void vb_environment_make_absolute(const char *variable);
