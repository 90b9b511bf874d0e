/*
 * What the dead might leave behind: files in the fabric, and descriptors and pages in the living.
 */
#include "soak/worker.h"

#include <dirent.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

/* Counts different numbers. */
struct census {
	unsigned long seen[SEATS];
	unsigned count;
};

static char leftover[PATH_MAX];

static void note_leftover(const char *what)
{
	(void)snprintf(leftover, sizeof(leftover), "%s", what);
}

static void count_in(struct census *census, unsigned long number, unsigned most, const char *what)
{
	for (unsigned i = 0; i < census->count; i++) {
		if (census->seen[i] == number)
			return;
	}
	if (census->count == most)
		note_leftover(what);
	else
		census->seen[census->count++] = number;
}

static char *path_behind(int fd, char path[PATH_MAX])
{
	char link[32];

	(void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);

	ssize_t length = readlink(link, path, PATH_MAX - 1);

	path[length < 0 ? 0 : length] = '\0';
	return path;
}

static void look_at_files(const char *fabric, unsigned users)
{
	struct census contexts = { 0 }, processes = { 0 };
	DIR *directory = opendir(fabric);

	REQUIRE(directory);
	for (struct dirent *entry; (entry = readdir(directory));) {
		const char *name = entry->d_name, *digits = strpbrk(name, "0123456789");

		if (digits)
			count_in(strstr(name, "context") ? &contexts : &processes,
				 strtoul(digits, NULL, 10), users, name);
	}
	closedir(directory);
}

static void look_at_descriptors(const char *fabric, unsigned users)
{
	struct census pools = { 0 }, memories = { 0 };
	DIR *directory = opendir("/proc/self/fd");
	char path[PATH_MAX];

	REQUIRE(directory);
	for (struct dirent *entry; (entry = readdir(directory));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (strstr(path_behind(fd, path), "memfd:verbena"))
			count_in(&pools, (unsigned long)fd, users, path);
		else if (strstr(path, "/proc/") && strstr(path, "/mem"))
			count_in(&memories, (unsigned long)fd, users, path);
		else if (strstr(path, fabric) && strstr(path, "(deleted)"))
			note_leftover(path);
	}
	closedir(directory);
}

static void look_at_mappings(const char *fabric, unsigned users)
{
	struct census pools = { 0 };
	FILE *smaps = fopen("/proc/self/smaps", "r");
	char line[PATH_MAX], mapping[PATH_MAX] = "";

	REQUIRE(smaps);
	while (fgets(line, sizeof(line), smaps)) {
		const char *device = strchr(line, ':');

		if (device && strchr(line, '-') && strchr(line, '-') < device)
			memcpy(mapping, line, sizeof(line));
		if (device && strstr(line, "memfd:verbena"))
			count_in(&pools, strtoul(strchr(device, ' '), NULL, 10), users, line);
		if (!strncmp(line, "Rss:", 4) && strtoul(line + 4, NULL, 10) &&
		    strstr(mapping, fabric) && strstr(mapping, "(deleted)"))
			note_leftover(mapping);
	}
	(void)fclose(smaps);
}

static bool is_clean(const char *fabric, unsigned users)
{
	leftover[0] = '\0';
	look_at_files(fabric, users);
	look_at_descriptors(fabric, users);
	look_at_mappings(fabric, users);
	note_case("left behind: %s", leftover);
	return !leftover[0];
}

void expect_no_leftovers(struct ibv_context *context, unsigned users)
{
	char path[PATH_MAX];
	const char *fabric = dirname(path_behind(context->cmd_fd, path));

	/* The library's own thread lets go of some things. */
	WAIT_UNTIL(is_clean(fabric, users));
}
