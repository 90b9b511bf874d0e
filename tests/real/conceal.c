/*
 * Lets our libibverbs stand in the system's place. It has layers of its own, so this hides from it
 * the settings that turn them on. Whatever a test then sees is the work of the layers above.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_concealed(const char *name, const void *caller)
{
	Dl_info library;

	return !strncmp(name, "VERBENA_", strlen("VERBENA_")) && strcmp(name, "VERBENA_DIR") != 0 &&
	       dladdr(caller, &library) && strstr(library.dli_fname, "/libibverbs.so");
}

static char *look_up(const char *name, const void *caller)
{
	static char on[] = "1";
	size_t length = strlen(name);

	if (is_concealed(name, caller))
		return strcmp(name, "VERBENA_QUIET") ? NULL : on;
	for (char **entry = environ; entry && *entry; entry++) {
		if (!strncmp(*entry, name, length) && (*entry)[length] == '=')
			return *entry + length + 1;
	}
	return NULL;
}

char *getenv(const char *name)
{
	return look_up(name, __builtin_return_address(0));
}

char *secure_getenv(const char *name)
{
	return look_up(name, __builtin_return_address(0));
}
