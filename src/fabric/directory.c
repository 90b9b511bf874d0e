/*
 * Creates, joins and removes a fabric's directory, even if other processes stop or die meanwhile.
 */
#include "fabric/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/handover.h"
#include "base/random.h"
#include "base/spin.h"
#include "fabric/layout.h"
#include "fabric/place.h"

#define FABRIC_MAGIC UINT64_C(0x00616e6562726576) /* "verbena" */

#define GUEST_DIRECTORY "vb-members"
/* Making or removing a fabric takes well under a millisecond, unless its process is stopped. */
#define PATIENCE_WITH_MAKER (250 * VB_MILLISECOND)

/* The bytes of the fabric file that are locked. */
enum {
	USERS_BYTE,    /* shared by its users; exclusive while it is made or removed */
	REPLACER_BYTE, /* see replace_stuck_fabric() */
};

enum {
	JOIN_ATTEMPTS = 500,
	/* Enough for one device with a few queues: with less, nothing useful can run. */
	LEAST_ROOM = 256 << 10,
};

static bool remove_file(int directory_fd, const char *name)
{
	unlinkat(directory_fd, name, 0);
	return false;
}

static int open_directory(int parent_fd, const char *name)
{
	return openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int open_files_directory(int home_fd)
{
	int fd = open_directory(home_fd, GUEST_DIRECTORY);

	return fd >= 0 || errno != ENOENT ? fd : open_directory(home_fd, ".");
}

/*
 * A context's descriptor can outlive every user, in a socket or across an exec, and so can a
 * guest's invitation. The fabric then has to stay.
 */
static bool is_still_wanted(int home_fd)
{
	int fd = open_files_directory(home_fd);

	if (fd < 0)
		return errno != ENOENT;

	bool is_invited = flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;

	flock(fd, LOCK_UN);

	bool wanted = is_invited || vb_directory_find(fd, VB_ARENA_FILE_PREFIX, vb_file_is_held);

	close(fd);
	return wanted;
}

/* Removes all but the fabric file. */
static void empty(int home_fd)
{
	int guests_fd = open_directory(home_fd, GUEST_DIRECTORY);

	vb_directory_find(home_fd, VB_ARENA_FILE_PREFIX, remove_file);
	vb_directory_find(home_fd, VB_PROCESS_FILE_PREFIX, remove_file);
	vb_directory_find(home_fd, VB_CLUSTER_FILE_PREFIX, remove_file);
	if (guests_fd < 0)
		return;
	vb_directory_find(guests_fd, "", remove_file);
	close(guests_fd);
	unlinkat(home_fd, GUEST_DIRECTORY, AT_REMOVEDIR);
}

static bool is_linked(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && status.st_nlink;
}

/* If so, `fd` is left with the exclusive lock. */
static bool empty_if_unused(int home_fd, int fd)
{
	/*
	 * Check before locking too, so that the lock is hardly ever held on a fabric that has to
	 * stay.
	 */
	if (vb_file_is_locked(fd, USERS_BYTE, F_WRLCK) || is_still_wanted(home_fd) ||
	    !vb_file_try_lock(fd, USERS_BYTE, F_WRLCK) || !is_linked(fd) ||
	    is_still_wanted(home_fd))
		return false;
	empty(home_fd);
	return true;
}

static bool remove_if_unused(int home_fd)
{
	int fd = openat(home_fd, VB_FABRIC_FILE, O_RDWR | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return errno == ENOENT;

	bool unused = empty_if_unused(home_fd, fd);

	if (unused)
		remove_file(home_fd, VB_FABRIC_FILE);
	close(fd);
	return unused;
}

static int write_at(int fd, const void *bytes, size_t size, off_t offset)
{
	return pwrite(fd, bytes, size, offset) < 0 ? errno : 0;
}

static void prepare_for_guests(int home_fd, int fd)
{
	if (mkdirat(home_fd, GUEST_DIRECTORY, 0) ||
	    fchmodat(home_fd, GUEST_DIRECTORY, ACCESSPERMS, 0) || fchmod(fd, DEFFILEMODE) ||
	    linkat(home_fd, VB_FABRIC_FILE, home_fd, GUEST_DIRECTORY "/" VB_FABRIC_FILE, 0))
		unlinkat(home_fd, GUEST_DIRECTORY, AT_REMOVEDIR);
}

static int format_fabric(int home_fd, int fd)
{
	const struct vb_fabric_stamp stamp = { FABRIC_MAGIC, VB_FABRIC_VERSION };
	uint64_t instance = vb_random();
	uint32_t key_secret = (uint32_t)vb_random();

	if (ftruncate(fd, 0) || ftruncate(fd, sizeof(struct vb_fabric)))
		return errno;
	if (!geteuid())
		prepare_for_guests(home_fd, fd);

	int err = vb_file_reserve(fd, 0, offsetof(struct vb_fabric, processes));

	if (!err)
		err = write_at(fd, &instance, sizeof(instance),
			       offsetof(struct vb_fabric, instance));
	if (!err)
		err = write_at(fd, &key_secret, sizeof(key_secret),
			       offsetof(struct vb_fabric, key_secret));
	/* The stamp is written last, so that a file whose creator was killed has none. */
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

/*
 * The process that is making or removing the fabric has been stopped. Nobody else can be in it, so
 * its directory is moved away and emptied, and what that process does when it goes on is harmless.
 * A joiner takes the shared lock and then looks for our lock; we do the same the other way round.
 */
static void replace_stuck_fabric(const struct vb_directory *directory)
{
	int home_fd = vb_descriptor_number(directory->home),
	    fd = vb_descriptor_number(directory->lock);
	char away[PATH_MAX + 32];

	snprintf(away, sizeof(away), "%s~%jx", directory->path, (uintmax_t)vb_random());
	if (!vb_file_try_lock(fd, REPLACER_BYTE, F_WRLCK) ||
	    !vb_file_is_locked(fd, USERS_BYTE, F_RDLCK) || is_still_wanted(home_fd))
		return;

	struct stat status;

	if (stat(directory->path, &status) ||
	    !vb_names_file(home_fd, (struct vb_file_id){ status.st_dev, status.st_ino }) ||
	    rename(directory->path, away))
		return;
	remove_file(home_fd, VB_FABRIC_FILE);
	empty(home_fd);
	rmdir(away);
}

/* Leaves ENOENT if the caller is to try again. */
static bool take_shared_lock(const struct vb_directory *directory)
{
	int fd = vb_descriptor_number(directory->lock);
	uint64_t deadline = vb_now() + PATIENCE_WITH_MAKER;

	for (unsigned rounds = 0; !vb_file_hold(fd); vb_back_off(&rounds)) {
		if (errno != EAGAIN && errno != EACCES)
			return false;
		if (vb_now() > deadline) {
			replace_stuck_fabric(directory);
			errno = ENOENT;
			return false;
		}
	}

	bool stays = !vb_file_is_locked(fd, REPLACER_BYTE, F_WRLCK) && is_linked(fd);

	errno = ENOENT;
	return stays;
}

/* Fails with ENOENT if the file went away, or was never finished, while we waited for it. */
static bool hold_fabric_file(const struct vb_directory *directory, struct vb_error *error)
{
	int home_fd = vb_descriptor_number(directory->home),
	    fd = vb_descriptor_number(directory->lock);
	struct vb_fabric_stamp stamp = { 0 };
	int err = home_fd >= 0 && empty_if_unused(home_fd, fd) ? format_fabric(home_fd, fd) : 0;

	if (err)
		return fail_to_use(directory, err, error);
	if (!take_shared_lock(directory) || pread(fd, &stamp, sizeof(stamp), 0) < 0)
		return fail_to_use(directory, errno, error);
	if (!stamp.magic)
		return fail_to_use(directory, ENOENT, error);
	if (stamp.magic != FABRIC_MAGIC || stamp.version != VB_FABRIC_VERSION)
		return vb_fail(error, EPROTO,
			       "fabric %s is in use by another version of Verbena (format %ju, "
			       "ours is %d); end its programs or choose another --fabric",
			       directory->path, (uintmax_t)stamp.version, VB_FABRIC_VERSION);
	return true;
}

/* `start_fd` is the fabric's directory, or a guest's invitation. Both have the fabric file. */
static bool enter(struct vb_directory *directory, int start_fd, struct vb_error *error)
{
	struct stat status;

	directory->lock = vb_descriptor_keep(openat(start_fd, VB_FABRIC_FILE,
						    O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
						    S_IRUSR | S_IWUSR));
	if (!vb_descriptor_is_set(directory->lock))
		return fail_to_use(directory, errno, error);
	if (!hold_fabric_file(directory, error))
		return false;
	directory->files = vb_descriptor_keep(open_files_directory(start_fd));
	if (!vb_descriptor_is_set(directory->files) ||
	    fstat(vb_descriptor_number(directory->files), &status))
		return fail_to_use(directory, errno, error);
	directory->admits_guests = status.st_mode & S_IWOTH;
	return true;
}

struct vb_guest_key vb_guest_key_for(const struct vb_settings *settings)
{
	struct vb_guest_key key;

	snprintf(key.text, sizeof(key.text), "%s:%s", settings->fabric, settings->directory);
	return key;
}

static bool try_to_join(struct vb_directory *directory, const struct vb_settings *settings,
			struct vb_error *error)
{
	const struct vb_guest_key key = vb_guest_key_for(settings);
	int invitation = vb_handover_find(key.text);

	*directory = (struct vb_directory){ .in_own_place = false };
	if (invitation >= 0)
		snprintf(directory->path, sizeof(directory->path), "%s (inherited)",
			 settings->fabric);
	else if (!vb_place_open(directory, settings, error))
		return false;
	if (enter(directory, invitation >= 0 ? invitation : vb_descriptor_number(directory->home),
		  error))
		return true;
	vb_directory_leave(directory);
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

void vb_directory_resign(struct vb_directory *directory)
{
	/* Closed, not unlocked: a forked child may share the lock. */
	vb_descriptor_close(&directory->lock);
	if (remove_if_unused(vb_descriptor_number(directory->home)))
		vb_place_remove(directory);
	vb_descriptor_close(&directory->home);
}

void vb_directory_leave(struct vb_directory *directory)
{
	vb_directory_resign(directory);
	vb_descriptor_close(&directory->files);
}

int vb_directory_invite(const struct vb_settings *settings, struct vb_error *error)
{
	struct vb_directory directory;

	if (!vb_directory_join(&directory, settings, error))
		return -1;

	int fd = open_directory(vb_descriptor_number(directory.files), ".");

	if (fd < 0)
		fail_to_use(&directory, errno, error);
	/* is_still_wanted() holds the other kind of lock, for one system call. */
	while (fd >= 0 && flock(fd, LOCK_SH) && errno == EINTR)
		;
	vb_directory_leave(&directory);
	return fd;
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

/*
 * Removes the user's other fabrics if nobody uses them. A killed job's named fabric may never be
 * joined again.
 */
static void remove_abandoned_neighbours(const struct vb_directory *directory)
{
	int place_fd = openat(vb_descriptor_number(directory->home), "..",
			      O_PATH | O_DIRECTORY | O_CLOEXEC);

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

	int err = check_room(vb_descriptor_number(directory.files));

	vb_directory_leave(&directory);
	return !err || fail_to_use(&directory, err, error);
}
