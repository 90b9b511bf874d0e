#include "support/faults.h"

#include "support/runner.h"

#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_faulty, gids_have_moved;

static void run_command(const char *words)
{
	char command[PATH_MAX] = "", copy[512], subcommand[] = "fault";
	char *arguments[16] = { command, subcommand };
	size_t count = 2;
	int status = 0;
	pid_t child;

	REQUIRE(readlink("/proc/self/exe", command, sizeof(command) - 32) > 0);
	snprintf(strrchr(command, '/'), 32, "/../../bin/verbena");
	snprintf(copy, sizeof(copy), "%s", words);
	for (char *rest = copy; rest && count + 1 < COUNT_OF(arguments);)
		arguments[count++] = strsep(&rest, " ");
	REQUIRE(!posix_spawn(&child, command, NULL, NULL, arguments, environ));
	REQUIRE(waitpid(child, &status, 0) == child && !status);
}

static int recover(void *unused)
{
	(void)unused;
	run_command(gids_have_moved ? "clear port-up gid-change" : "clear port-up");
	is_faulty = gids_have_moved = false;
	return 0;
}

void inject(const char *format, ...)
{
	char words[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(words, sizeof(words), format, arguments);
	va_end(arguments);
	if (!is_faulty)
		defer(recover, &is_faulty);
	is_faulty = true;
	gids_have_moved ^= strstr(words, "gid-change") != NULL;
	run_command(words);
}
