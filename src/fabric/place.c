/* Finds the directory of a user's fabrics, and checks its owner and mode. */
#include "fabric/place.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/own_place.h"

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

/* As /dev/shm and /tmp are, and a container's tmpfs volume. */
static bool is_shared(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISDIR(status.st_mode) &&
	       (status.st_mode & (S_IWOTH | S_ISVTX));
}

/* Opens the directory that holds the user's fabrics, and leaves its path in `directory`. */
static int open_place(struct vb_directory *directory, const char *chosen, struct vb_error *error)
{
	char *path = directory->path;

	if (!*chosen)
		snprintf(path, PATH_MAX, "%s", access("/dev/shm", W_OK) ? "/tmp" : "/dev/shm");
	else if (!make_chosen_place(path, chosen, error))
		return -1;
	directory->in_own_place = !*chosen || is_shared(path);
	if (directory->in_own_place)
		return vb_own_place_open(path, error);

	int fd = open(path, O_PATH | O_CLOEXEC);

	if (fd < 0)
		vb_fail(error, errno, "cannot open %s (VERBENA_DIR): %m", path);
	return fd;
}

static bool open_fabric(struct vb_directory *directory, int place, const char *name,
			struct vb_error *error)
{
	char *path = directory->path;
	size_t length = strlen(path);
	struct stat status;

	if ((size_t)snprintf(path + length, PATH_MAX - length, "/%s", name) >= PATH_MAX - length)
		return vb_fail(error, ENAMETOOLONG, "VERBENA_DIR: the path is too long");
	if (mkdirat(place, name, S_IRWXU) && errno != EEXIST)
		return vb_fail(error, errno, "cannot create fabric directory %s: %s", path,
			       errno == ENOSPC ? "its file system is full" : strerror(errno));

	/* O_PATH opens anything, so the checks see the very thing that we go on to use. */
	directory->home = vb_descriptor_keep(openat(place, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
	if (!vb_descriptor_is_set(directory->home))
		return vb_fail(error, errno, "cannot open fabric directory %s: %m", path);
	if (fstat(vb_descriptor_number(directory->home), &status))
		vb_fail(error, errno, "cannot examine fabric directory %s: %m", path);
	else if (check_private(path, &status, error))
		return true;
	vb_descriptor_close(&directory->home);
	return false;
}

bool vb_place_open(struct vb_directory *directory, const struct vb_settings *settings,
		   struct vb_error *error)
{
	int place = open_place(directory, settings->directory, error);

	if (place < 0)
		return false;

	bool opened = open_fabric(directory, place, settings->fabric, error);

	close(place);
	return opened;
}

void vb_place_remove(const struct vb_directory *directory)
{
	char place[PATH_MAX];

	if (rmdir(directory->path) || !directory->in_own_place)
		return;
	memcpy(place, directory->path, sizeof(place));
	*strrchr(place, '/') = '\0';
	rmdir(place);
}
