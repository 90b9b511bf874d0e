#include "fabric/place.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Anyone can take a name in /dev/shm, so each user has several to choose from. */
enum {
	DEFAULT_PLACES = 16
};

static void name_default_place(char path[PATH_MAX], unsigned choice)
{
	const char *base = access("/dev/shm", W_OK) ? "/tmp" : "/dev/shm";
	int length = snprintf(path, PATH_MAX, "%s/verbena-%u", base, geteuid());

	if (choice)
		snprintf(path + length, PATH_MAX - (size_t)length, ".%u", choice);
}

static bool is_private_directory(const char *path)
{
	struct stat status;

	return !lstat(path, &status) && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
	       !(status.st_mode & (S_IRWXG | S_IRWXO));
}

static bool find_default_place(char path[PATH_MAX], struct vb_error *error)
{
	/* One that exists comes first, so that a user's processes agree whatever others do. */
	for (unsigned choice = 0; choice < DEFAULT_PLACES; choice++) {
		name_default_place(path, choice);
		if (is_private_directory(path))
			return true;
	}
	for (unsigned choice = 0; choice < DEFAULT_PLACES; choice++) {
		name_default_place(path, choice);
		if (mkdir(path, S_IRWXU) && errno != EEXIST)
			return vb_fail(error, errno,
				       "cannot create %s: %m; set VERBENA_DIR to another place",
				       path);
		/* If it has vanished again it was ours, and the caller retries. */
		if (is_private_directory(path) ||
		    faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW))
			return true;
	}
	name_default_place(path, 0);
	return vb_fail(error, EACCES,
		       "%s belongs to someone else; set VERBENA_DIR to another place", path);
}

static bool make_chosen_place(char path[PATH_MAX], const char *chosen, struct vb_error *error)
{
	snprintf(path, PATH_MAX, "%s", chosen);
	for (char *end = path; *end;) {
		end = strchrnul(end + 1, '/');
		char separator = *end;

		*end = '\0';
		if (mkdir(path, S_IRWXU) && errno != EEXIST)
			return vb_fail(error, errno, "cannot create %s (VERBENA_DIR): %m", path);
		*end = separator;
	}
	return true;
}

static bool check_private(const char *path, const struct stat *status, struct vb_error *error)
{
	if (!S_ISDIR(status->st_mode))
		return vb_fail(error, ENOTDIR, "fabric directory %s is %s", path,
			       S_ISLNK(status->st_mode) ? "a symbolic link" : "not a directory");
	if (status->st_uid != geteuid())
		return vb_fail(error, EACCES,
			       "fabric directory %s belongs to another user (uid %u); choose "
			       "another --fabric or VERBENA_DIR",
			       path, status->st_uid);
	if (status->st_mode & (S_IRWXG | S_IRWXO))
		return vb_fail(error, EACCES,
			       "fabric directory %s is open to other users (mode %04o); it must "
			       "have mode 0700",
			       path, status->st_mode & ALLPERMS);
	return true;
}

bool vb_place_open(struct vb_directory *directory, const struct vb_settings *settings,
		   struct vb_error *error)
{
	char *path = directory->path;
	struct stat status;

	directory->in_default_place = !settings->directory[0];
	if (directory->in_default_place ? !find_default_place(path, error)
					: !make_chosen_place(path, settings->directory, error))
		return false;

	size_t length = strlen(path);

	snprintf(path + length, PATH_MAX - length, "/%s", settings->fabric);
	if (mkdir(path, S_IRWXU) && errno != EEXIST)
		return vb_fail(error, errno, "cannot create fabric directory %s: %s", path,
			       errno == ENOSPC ? "its file system is full" : strerror(errno));

	/* O_PATH opens anything, so the checks see the very thing that we go on to use. */
	directory->fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (directory->fd < 0)
		return vb_fail(error, errno, "cannot open fabric directory %s: %m", path);
	if (fstat(directory->fd, &status))
		vb_fail(error, errno, "cannot examine fabric directory %s: %m", path);
	else if (check_private(path, &status, error))
		return true;
	close(directory->fd);
	return false;
}

void vb_place_remove(const struct vb_directory *directory)
{
	char place[PATH_MAX];

	if (rmdir(directory->path) || !directory->in_default_place)
		return;
	memcpy(place, directory->path, sizeof(place));
	*strrchr(place, '/') = '\0';
	rmdir(place);
}
