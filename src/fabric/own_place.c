/* Picks this user's directory under a shared one such as /dev/shm. */
#include "fabric/own_place.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NONE UINT_MAX

/* The choices are verbena-UID, verbena-UID.1, verbena-UID.2 and so on, without end. */
struct name {
	char text[32];
};

static struct name name_of(unsigned choice)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), choice ? "verbena-%u.%u" : "verbena-%u", geteuid(),
		 choice);
	return name;
}

static unsigned choice_named(const char *text)
{
	const char *dot = strchr(text, '.');
	unsigned choice = dot ? (unsigned)strtoul(dot + 1, NULL, 10) : 0;

	return strcmp(name_of(choice).text, text) ? NONE : choice;
}

/* An empty `name` stands for `fd` itself. Leaves ENOENT if there is no such file. */
static bool is_ours(int fd, const char *name)
{
	struct stat status;

	errno = 0;
	return !fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) &&
	       S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
	       !(status.st_mode & (S_IRWXG | S_IRWXO));
}

/* The least choice from `first` on that is a directory of ours already. */
static unsigned next_existing(int shared, unsigned first)
{
	int fd = openat(shared, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	unsigned least = NONE;

	if (!listing) {
		if (fd >= 0)
			close(fd);
		return NONE;
	}
	for (const struct dirent *entry; (entry = readdir(listing));) {
		unsigned choice = choice_named(entry->d_name);

		if (choice >= first && choice < least && is_ours(shared, entry->d_name))
			least = choice;
	}
	closedir(listing);
	return least;
}

static bool remove_if_empty(int shared, unsigned choice)
{
	return !unlinkat(shared, name_of(choice).text, AT_REMOVEDIR) || errno == ENOENT;
}

static unsigned take_first_free(int shared)
{
	for (unsigned choice = 0; choice < NONE; choice++) {
		const struct name name = name_of(choice);
		bool made = !mkdirat(shared, name.text, S_IRWXU);

		if (!made && errno != EEXIST)
			break;
		/* If it has vanished again it may have been ours, and the caller retries. */
		if (is_ours(shared, name.text) || errno == ENOENT)
			return choice;
		/*
		 * On a file system that keeps no owners or modes, every later name would fail too.
		 */
		if (made) {
			remove_if_empty(shared, choice);
			errno = EPERM;
			break;
		}
	}
	return NONE;
}

/*
 * Two of our processes choose different names if another user gives a name up between their
 * attempts. So each looks for a rival directory after opening its own, and at least one sees the
 * other's. An empty one is then removed.
 */
static bool outlasts_rivals(int shared, unsigned own)
{
	for (unsigned rival = 0; (rival = next_existing(shared, rival)) != NONE; rival++) {
		if (rival != own && !remove_if_empty(shared, rival) && remove_if_empty(shared, own))
			return false;
	}
	return true;
}

static int open_within(int shared, char path[PATH_MAX], struct vb_error *error)
{
	unsigned choice = next_existing(shared, 0);
	size_t length = strlen(path);

	if (choice == NONE && (choice = take_first_free(shared)) == NONE) {
		vb_fail(error, errno,
			"cannot create a private directory in %s: %s; set VERBENA_DIR to another "
			"place",
			path, errno == ENOSPC ? "its file system is full" : strerror(errno));
		return -1;
	}
	snprintf(path + length, PATH_MAX - length, "/%s", name_of(choice).text);

	int fd = openat(shared, name_of(choice).text, O_PATH | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0) {
		vb_fail(error, errno, "cannot open %s: %m", path);
		return -1;
	}
	if (is_ours(fd, "") && outlasts_rivals(shared, choice))
		return fd;
	close(fd);
	vb_fail(error, ENOENT, "cannot keep %s private; set VERBENA_DIR to another place", path);
	return -1;
}

int vb_own_place_open(char path[PATH_MAX], struct vb_error *error)
{
	int shared = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (shared < 0) {
		vb_fail(error, errno, "cannot open %s: %m; set VERBENA_DIR to another place", path);
		return -1;
	}

	int fd = open_within(shared, path, error);

	close(shared);
	return fd;
}
