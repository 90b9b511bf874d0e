/*
 * Mounting the tree in a private namespace. Nothing can be added to a directory of sysfs, so each
 * that needs entries of ours is covered by a tmpfs, in which the host's entries are mounted again.
 */
#include "cli/sysfs_mount.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/real.h"
#include "cli/report.h"
#include "cli/sysfs_server.h"
#include "fabric/directory.h"
#include "provider/sysfs/tree.h"

/* Where the whole tree is while parts of it are mounted in their places. */
#define STAGE "/sys/class/.verbena"

#define WITHOUT "or leave the option out, since programs that use libc do not need it"
#define ALLOW_NAMESPACES                                                                \
	"allow user namespaces (sysctl user.max_user_namespaces=10000, on Ubuntu also " \
	"kernel.apparmor_restrict_unprivileged_userns=0; in Docker, --security-opt "    \
	"seccomp=unconfined --security-opt apparmor=unconfined), " WITHOUT
#define ALLOW_FUSE                                                                        \
	"make it usable by all (modprobe fuse; chmod 666 /dev/fuse; in Docker, --device " \
	"/dev/fuse), " WITHOUT

static bool wants_mount;

static void choose_way(const struct vb_option *option, const char *value)
{
	wants_mount = !strcmp(value, "mount");
	if (!wants_mount && strcmp(value, "libc") != 0)
		vb_die(VB_EXIT_USAGE, "%s: '%.80s' is not a way to show sysfs: use libc or mount",
		       option->name, value);
}

const struct vb_option vb_sysfs_options[] = {
	{ "--sysfs", "libc|mount",
	  "With mount, programs that bypass libc see the devices in /sys too", NULL, choose_way },
	{ 0 },
};

static void require(bool succeeded, const char *action, const char *object)
{
	int cause = errno;
	/* ENOSPC is how the kernel says that the limit on namespaces is 0, or has been reached. */
	bool is_forbidden = cause == EPERM || cause == EACCES || cause == ENOSPC || cause == ENOSYS;

	if (!succeeded)
		vb_die(VB_EXIT_SETUP, "--sysfs mount: cannot %s %s: %s%s", action, object,
		       cause == ENOSPC ? "the system's limit is reached" : strerror(cause),
		       is_forbidden ? "; " ALLOW_NAMESPACES : "");
}

static bool may_mount(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, sets) &&
	       (sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

static void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	require(fd >= 0 && write(fd, text, strlen(text)) >= 0, "write", path);
	close(fd);
}

/* The user keeps their ids, and the exec of the program takes the new capabilities away again. */
static void enter_user_namespace(void)
{
	char *user = vb_text("%u %u 1", geteuid(), geteuid());
	char *group = vb_text("%u %u 1", getegid(), getegid());

	require(!unshare(CLONE_NEWUSER), "make", "a user namespace");
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", user);
	write_file("/proc/self/gid_map", group);
	free(user);
	free(group);
}

/* It keeps nothing of the program's: no descriptor, terminal or directory. */
static _Noreturn void become_server(int fuse, int go, const struct vb_settings *settings)
{
	struct vb_directory fabric;
	struct vb_error error;
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	char ignored;

	/* Above stdio, whatever numbers they had. */
	fuse = fcntl(fuse, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	go = fcntl(go, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);

	DIR *listing = opendir("/proc/self/fd");

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (fd > STDERR_FILENO && fd != fuse && fd != go && fd != dirfd(listing))
			close(fd);
	}
	if (listing)
		closedir(listing);
	setsid();
	if (chdir("/") || read(go, &ignored, 1) != 1)
		_exit(1);
	close(go);

	/*
	 * The ports' counters last as long as the fabric, and a monitor expects them only to grow.
	 */
	bool has_fabric = vb_directory_join(&fabric, settings, &error);

	vb_sysfs_serve(fuse);
	if (has_fabric)
		vb_directory_leave(&fabric);
	_exit(0);
}

/*
 * The server stays outside the mount namespace. So the mounts end with the last process inside, and
 * the server with them. It is not the program's child, for which the program might wait. Returns a
 * descriptor on which to tell it that the file system is mounted.
 */
static int start_server(int fuse, const struct vb_settings *settings)
{
	int go[2];

	require(!pipe2(go, O_CLOEXEC), "start", "its server");

	pid_t child = fork();

	require(child >= 0, "start", "its server");
	if (!child) {
		close(go[1]);
		if (!fork())
			become_server(fuse, go[0], settings);
		_exit(0);
	}
	close(go[0]);
	waitpid(child, NULL, 0);
	return go[1];
}

static void mount_tmpfs(const char *path)
{
	require(!mount("verbena", path, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755"),
		"mount a tmpfs on", path);
}

static void make_read_only(const char *path)
{
	require(!mount(NULL, path, NULL,
		       MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL),
		"protect", path);
}

/* Makes `name` in the directory `to` the same as in `from`: a copy of a link, or else a mount. */
static void mirror(const char *from, const char *to, const char *name)
{
	char *source = vb_text("%s/%s", from, name), *place = vb_text("%s/%s", to, name);
	char target[PATH_MAX] = "";
	struct stat status;

	/* In a nested run the shim would answer libc's calls, with the devices of the outer one. */
	if (syscall(SYS_newfstatat, AT_FDCWD, source, &status, AT_SYMLINK_NOFOLLOW))
		require(errno == ENOENT, "examine", source);
	else if (S_ISLNK(status.st_mode))
		require(syscall(SYS_readlinkat, AT_FDCWD, source, target, sizeof(target) - 1) > 0 &&
				!symlink(target, place),
			"copy the link", place);
	else
		require(!(S_ISDIR(status.st_mode) ? mkdir(place, 0755)
						  : mknod(place, S_IFREG, 0)) &&
				!mount(source, place, NULL, MS_BIND | MS_REC, NULL),
			"mount", place);
	free(source);
	free(place);
}

static vb_inode inode_of(const char *path)
{
	vb_inode inode = VB_SYSFS_ROOT;

	for (const char *name = path; *name++; name += strcspn(name, "/"))
		inode = verbena_sysfs_find(inode, name, strcspn(name, "/"));
	return inode;
}

/* Leaves out the host's entries that have our names. False if the host has no such directory. */
static bool cover(const char *path)
{
	DIR *listing = opendir(path);

	if (!listing)
		return false;

	char *covered = vb_text("/proc/self/fd/%d", dirfd(listing));

	mount_tmpfs(path);
	for (const struct dirent *entry; (entry = readdir(listing));) {
		const char *name = entry->d_name;

		if (*name != '.' && !verbena_sysfs_find(inode_of(path), name, strlen(name)))
			mirror(covered, path, name);
	}
	closedir(listing);
	free(covered);
	return true;
}

static void add_ours(const char *path)
{
	char *staged = vb_text(STAGE "%s", path), name[VB_SYSFS_NAME_MAX];

	for (unsigned i = 0; verbena_sysfs_child(inode_of(path), i, name); i++)
		mirror(staged, path, name);
	free(staged);
}

static void mount_stage(int fuse, int go)
{
	char *options = vb_text("fd=%d,rootmode=%o,user_id=%u,group_id=%u,allow_other", fuse,
				S_IFDIR, geteuid(), getegid());

	require(!mkdir(STAGE, 0755) &&
			!mount("verbena", STAGE, "fuse.verbena",
			       MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, options),
		"mount", "a FUSE file system");
	/* From here on only the server has it open, so its death fails a request and hangs none. */
	close(fuse);
	require(write(go, "", 1) == 1, "start", "its server");
	close(go);
	require(!access(STAGE "/sys", F_OK), "reach", "its server");
	free(options);
}

void vb_sysfs_mount_if_wanted(const struct vb_settings *settings)
{
	static const char *const others[] = { "/sys/devices", "/sys/bus/pci/devices" };

	if (!wants_mount)
		return;
	if (vb_real_wanted())
		vb_die(VB_EXIT_USAGE,
		       "--sysfs mount cannot work with --real: sysfs is the kernel's");
	if (!may_mount())
		enter_user_namespace();

	/* FUSE must be opened in the user namespace that mounts it. */
	int fuse = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (fuse < 0)
		vb_die(VB_EXIT_SETUP, "--sysfs mount: cannot open /dev/fuse: %s; " ALLOW_FUSE,
		       strerror(errno));

	int go = start_server(fuse, settings);

	require(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL), "make",
		"a mount namespace");
	require(cover("/sys/class"), "list", "/sys/class");
	mount_stage(fuse, go);
	add_ours("/sys/class");
	for (size_t i = 0; i < VB_COUNT(others); i++) {
		if (cover(others[i])) {
			add_ours(others[i]);
			make_read_only(others[i]);
		}
	}
	require(!umount2(STAGE, MNT_DETACH) && !rmdir(STAGE), "remove", STAGE);
	make_read_only("/sys/class");
	/* Covering /dev would break terminals, so only the nodes of the host's cards are hidden. */
	mount("verbena", "/dev/infiniband", "tmpfs", MS_RDONLY, "mode=755");
}
