/* Resolving paths as the kernel would if our files were in its directories. */
#include "shim/tree.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	MAX_LINKS = 40
};

/* Puts `start` and a slash in the place of all that comes before `rest` in the buffer. */
static bool replace_start(struct vb_place *place, const char *start, const char *rest)
{
	size_t length = strlen(start), rest_size = strlen(rest) + 1;
	bool needs_slash = !length || (*rest && *rest != '/');

	if (length + needs_slash + rest_size > sizeof(place->buffer)) {
		place->error = ENAMETOOLONG;
		return false;
	}
	memmove(place->buffer + length + needs_slash, rest, rest_size);
	memcpy(place->buffer, start, length);
	if (needs_slash)
		place->buffer[length] = '/';
	return true;
}

static void leave_tree(struct vb_place *place, vb_inode directory, const char *rest)
{
	char path[VB_SYSFS_PATH_MAX];

	verbena_sysfs_path(directory, path);
	if (replace_start(place, path, rest))
		place->path = place->buffer;
}

static bool follow_link(struct vb_place *place, vb_inode link, const char *rest)
{
	char target[VB_SYSFS_TEXT_MAX];

	place->error = verbena_sysfs_read(link, target);
	return !place->error && replace_start(place, target, rest);
}

static vb_inode step(vb_inode directory, const char *name, size_t length)
{
	if (length <= 2 && !strncmp(name, "..", length))
		return length == 2 ? verbena_sysfs_parent(directory) : directory;
	return verbena_sysfs_find(directory, name, length);
}

/* False if the path meets no file of ours, and then `place` says nothing. */
static bool walk(struct vb_place *place, vb_inode inode, const char *path, int flags)
{
	enum vb_file_type type = verbena_sysfs_type(inode);
	bool met_ours = type != VB_FILE_HOSTS;
	const char *rest = path;

	for (unsigned links = 0; *rest && !place->error;) {
		if (type != VB_FILE_HOSTS && type != VB_FILE_DIRECTORY) {
			place->error = ENOTDIR;
			break;
		}
		rest += strspn(rest, "/");

		size_t length = strcspn(rest, "/");
		vb_inode next = step(inode, rest, length);

		if (!next) {
			place->error = type == VB_FILE_HOSTS ? 0 : ENOENT;
			break;
		}

		enum vb_file_type next_type = verbena_sysfs_type(next);

		rest += length;
		met_ours |= next_type != VB_FILE_HOSTS;
		if (next_type != VB_FILE_LINK || (!*rest && (flags & AT_SYMLINK_NOFOLLOW))) {
			inode = next;
			type = next_type;
		} else if (++links > MAX_LINKS) {
			place->error = ELOOP;
		} else if (follow_link(place, next, rest)) {
			rest = place->buffer;
		}
	}
	if (met_ours && !place->error) {
		if (type == VB_FILE_HOSTS)
			leave_tree(place, inode, rest);
		else
			place->inode = inode;
	}
	return met_ours;
}

static bool identify(int at, const char *path, struct stat *status)
{
	int before = errno;
	bool exists = !syscall(SYS_newfstatat, at, path, status, AT_EMPTY_PATH);

	errno = before;
	return exists;
}

vb_inode vb_host_directory_at(int at, const char *path)
{
	static const char *const paths[] = { "/dev", "/sys/class", "/sys/devices",
					     "/sys/bus/pci/devices" };
	static _Atomic uint64_t devices[VB_COUNT(paths)], numbers[VB_COUNT(paths)];
	static atomic_bool are_known;
	struct stat status;

	if (!are_known) {
		for (size_t i = 0; i < VB_COUNT(paths); i++) {
			if (identify(AT_FDCWD, paths[i], &status)) {
				devices[i] = status.st_dev;
				numbers[i] = status.st_ino;
			}
		}
		are_known = true;
	}
	if (!identify(at, path, &status))
		return 0;
	for (size_t i = 0; i < VB_COUNT(paths); i++) {
		vb_inode inode = VB_SYSFS_ROOT;

		if (devices[i] != status.st_dev || numbers[i] != status.st_ino)
			continue;
		for (const char *name = paths[i]; *name++; name += strcspn(name, "/"))
			inode = verbena_sysfs_find(inode, name, strcspn(name, "/"));
		return inode;
	}
	return 0;
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* For a path that comes by a way of the kernel's: it says where the part before our name leads. */
static bool enter_midway(struct vb_place *place, int at, const char *path, int flags)
{
	for (const char *name = path; *name; name += strcspn(name, "/")) {
		name += strspn(name, "/");
		if (!starts_with(name, "infiniband") && !starts_with(name, VB_PCI_DOMAIN ":") &&
		    !starts_with(name, "pci" VB_PCI_DOMAIN ":"))
			continue;
		*(char *)mempcpy(place->buffer, path, (size_t)(name - path)) = '\0';

		vb_inode directory = vb_host_directory_at(at, place->buffer);

		if (directory && walk(place, directory, name, flags))
			return true;
	}
	return false;
}

bool vb_path_resolve(struct vb_place *place, int at, const char *path, int flags)
{
	int before = errno;

	place->inode = 0;
	place->error = 0;
	place->path = path;
	if (strnlen(path, PATH_MAX) == PATH_MAX || (!*path && !(flags & AT_EMPTY_PATH)))
		return false;

	vb_inode start = *path == '/'		  ? VB_SYSFS_ROOT
			 : vb_may_be_stand_in(at) ? vb_stand_in_at(at)
						  : 0;

	if (!start || !walk(place, start, path, flags))
		enter_midway(place, at, path, flags);
	errno = before;
	return place->inode || place->error;
}
