#include "fabric/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/random.h"
#include "base/spin.h"
#include "fabric/layout.h"
#include "fabric/place.h"

#define FABRIC_MAGIC UINT64_C(0x00616e6562726576) /* "verbena" */

enum {
	JOIN_ATTEMPTS = 500,
	/* Enough for one device with a few queues: with less, nothing useful can run. */
	LEAST_ROOM = 256 << 10,
};

static bool lock_file(int fd, int command, short type)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_len = 1 };
	int result;

	do
		result = fcntl(fd, command, &lock);
	while (result && errno == EINTR);
	return !result;
}

int vb_file_reserve(int fd, uint64_t offset, uint64_t size)
{
	int err;

	do
		err = posix_fallocate(fd, (off_t)offset, (off_t)size);
	while (err == EINTR);
	if (err)
		vb_note_reason("the fabric's file system has no room for %" PRIu64
			       " more bytes; enlarge it, or set VERBENA_DIR to another",
			       size);
	return err;
}

bool vb_file_hold(int fd)
{
	return lock_file(fd, F_OFD_SETLKW, F_RDLCK);
}

bool vb_file_is_held(int directory_fd, const char *name)
{
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1 };
	int fd = openat(directory_fd, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);

	/* In doubt it is held: the caller would destroy it otherwise. */
	if (fd < 0)
		return errno != ENOENT;

	bool held = fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;

	close(fd);
	return held;
}

bool vb_directory_find(int directory_fd, const char *prefix,
		       bool (*visit)(int directory_fd, const char *name))
{
	int fd = openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	_Alignas(struct dirent64) char entries[4096];
	bool found = false;
	ssize_t size;

	if (fd < 0)
		return false;
	while (!found && (size = getdents64(fd, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; !found && at < size;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			found = !strncmp(entry->d_name, prefix, strlen(prefix)) &&
				visit(directory_fd, entry->d_name);
			at += entry->d_reclen;
		}
	}
	close(fd);
	return found;
}

static bool remove_file(int directory_fd, const char *name)
{
	unlinkat(directory_fd, name, 0);
	return false;
}

/*
 * With the fabric file locked exclusively. A context's descriptor can outlive every user, in a
 * socket or across an exec; the fabric then has to stay.
 */
static bool empty_if_unused(int directory_fd)
{
	if (vb_directory_find(directory_fd, VB_ARENA_FILE_PREFIX, vb_file_is_held))
		return false;
	vb_directory_find(directory_fd, VB_ARENA_FILE_PREFIX, remove_file);
	vb_directory_find(directory_fd, VB_PROCESS_FILE_PREFIX, remove_file);
	return true;
}

static bool is_linked(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && status.st_nlink;
}

static bool remove_if_unused(int directory_fd)
{
	int fd = openat(directory_fd, VB_FABRIC_FILE, O_RDWR | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return errno == ENOENT;

	bool unused = lock_file(fd, F_OFD_SETLK, F_WRLCK) && is_linked(fd) &&
		      empty_if_unused(directory_fd);

	if (unused)
		remove_file(directory_fd, VB_FABRIC_FILE);
	close(fd);
	return unused;
}

static int write_at(int fd, const void *bytes, size_t size, off_t offset)
{
	return pwrite(fd, bytes, size, offset) < 0 ? errno : 0;
}

static int format_fabric(int fd)
{
	const struct vb_fabric_stamp stamp = { FABRIC_MAGIC, VB_FABRIC_VERSION };
	uint64_t instance = vb_random();
	uint32_t key_secret = (uint32_t)vb_random();

	if (ftruncate(fd, 0) || ftruncate(fd, sizeof(struct vb_fabric)))
		return errno;

	int err = vb_file_reserve(fd, 0, offsetof(struct vb_fabric, processes));

	if (!err)
		err = write_at(fd, &instance, sizeof(instance),
			       offsetof(struct vb_fabric, instance));
	if (!err)
		err = write_at(fd, &key_secret, sizeof(key_secret),
			       offsetof(struct vb_fabric, key_secret));
	/* Last, so that a file whose maker was killed has none. */
	return err ? err : write_at(fd, &stamp, sizeof(stamp), 0);
}

static bool fail_to_use(const struct vb_directory *directory, int err, struct vb_error *error)
{
	if (err == ENOSPC || err == EDQUOT)
		return vb_fail(error, ENOMEM,
			       "fabric directory %s is full; free some space or set VERBENA_DIR",
			       directory->path);
	return vb_fail(error, err, "cannot use fabric directory %s: %s", directory->path,
		       strerror(err));
}

/* Fails with ENOENT if the file went away, or was never finished, while we waited for it. */
static bool hold_fabric_file(const struct vb_directory *directory, struct vb_error *error)
{
	int fd = directory->lock_fd;
	struct vb_fabric_stamp stamp = { 0 };

	if (lock_file(fd, F_OFD_SETLK, F_WRLCK) && is_linked(fd) &&
	    empty_if_unused(directory->fd)) {
		int err = format_fabric(fd);

		if (err)
			return fail_to_use(directory, err, error);
	}
	if (!vb_file_hold(fd) || pread(fd, &stamp, sizeof(stamp), 0) < 0)
		return fail_to_use(directory, errno, error);
	if (!is_linked(fd) || !stamp.magic)
		return fail_to_use(directory, ENOENT, error);
	if (stamp.magic != FABRIC_MAGIC || stamp.version != VB_FABRIC_VERSION)
		return vb_fail(error, EPROTO,
			       "fabric %s is in use by another version of Verbena (format %ju, "
			       "ours is %d); end its programs or choose another --fabric",
			       directory->path, (uintmax_t)stamp.version, VB_FABRIC_VERSION);
	return true;
}

static bool try_to_join(struct vb_directory *directory, const struct vb_settings *settings,
			struct vb_error *error)
{
	if (!vb_place_open(directory, settings, error))
		return false;
	directory->lock_fd = openat(directory->fd, VB_FABRIC_FILE,
				    O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (directory->lock_fd < 0)
		fail_to_use(directory, errno, error);
	else if (hold_fabric_file(directory, error))
		return true;
	vb_directory_leave(directory);
	close(directory->fd);
	return false;
}

bool vb_directory_join(struct vb_directory *directory, const struct vb_settings *settings,
		       struct vb_error *error)
{
	unsigned rounds = 0;

	for (int attempt = 0; attempt < JOIN_ATTEMPTS; attempt++) {
		if (try_to_join(directory, settings, error))
			return true;
		if (error->code != ENOENT)
			break;
		vb_back_off(&rounds);
	}
	return false;
}

void vb_directory_leave(struct vb_directory *directory)
{
	/* Closed, not unlocked: a forked child may share the lock. */
	if (directory->lock_fd >= 0)
		close(directory->lock_fd);
	directory->lock_fd = -1;
	if (remove_if_unused(directory->fd))
		vb_place_remove(directory);
}

static bool remove_if_abandoned(int place_fd, const char *name)
{
	int fd = name[0] == '.'
			 ? -1
			 : openat(place_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd >= 0) {
		if (remove_if_unused(fd))
			unlinkat(place_fd, name, AT_REMOVEDIR);
		close(fd);
	}
	return false;
}

/* A killed job's named fabric has no next user of its own. */
static void remove_abandoned_neighbours(const struct vb_directory *directory)
{
	int place_fd = openat(directory->fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (place_fd >= 0) {
		vb_directory_find(place_fd, "", remove_if_abandoned);
		close(place_fd);
	}
}

static int check_room(int directory_fd)
{
	int fd = openat(directory_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);

	if (fd < 0)
		return errno == ENOSPC ? ENOSPC : 0;

	int err = vb_file_reserve(fd, 0, LEAST_ROOM);

	close(fd);
	return err;
}

bool vb_directory_probe(const struct vb_settings *settings, struct vb_error *error)
{
	struct vb_directory directory;

	if (!vb_directory_join(&directory, settings, error))
		return false;
	if (directory.in_own_place)
		remove_abandoned_neighbours(&directory);

	int err = check_room(directory.fd);

	vb_directory_leave(&directory);
	close(directory.fd);
	return !err || fail_to_use(&directory, err, error);
}
