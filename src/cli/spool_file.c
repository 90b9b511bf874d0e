/* Makes a spool, and watches over it. */
#include "cli/spool_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/random.h"
#include "cli/environment.h"
#include "cli/report.h"

enum {
	ROUND_MILLISECONDS = 25,
	/* A process that calls exec is no user until the new program has loaded our libraries. */
	IDLE_ROUNDS = 20,
};

static char *name_spool(const struct vb_spool_plan *plan)
{
	const char *const places[] = { "/dev/shm", getenv("TMPDIR"), "/tmp",
				       getenv("VERBENA_DIR") };
	struct stat output;
	uint64_t name = plan->is_shared && !stat(plan->output, &output) && S_ISREG(output.st_mode)
				? vb_mix(vb_mix(output.st_dev) + output.st_ino)
				: vb_random();
	size_t i = 0;

	while (i < VB_COUNT(places) &&
	       (!places[i] || *places[i] != '/' || access(places[i], W_OK | X_OK)))
		i++;
	return vb_text("%s/verbena-spool-%u-%016" PRIx64, places[i % VB_COUNT(places)], geteuid(),
		       name);
}

static bool is_removed(int fd)
{
	struct stat status;

	return fstat(fd, &status) || !status.st_nlink;
}

/* Returns it with the output's lock, and either empty or in use. -1 and errno on failure. */
static int open_locked(const char *path, bool *is_new)
{
	for (;;) {
		int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
		struct stat status;

		if (fd < 0)
			return -1;
		if (fstat(fd, &status) || status.st_uid != geteuid() || (status.st_mode & 077) ||
		    !vb_spool_lock(fd, VB_SPOOL_OUTPUT, F_WRLCK, true) || fstat(fd, &status)) {
			close(fd);
			errno = EPERM;
			return -1;
		}
		*is_new = !status.st_size;
		if (status.st_nlink && (*is_new || vb_spool_is_locked(fd, VB_SPOOL_USERS)))
			return fd;

		/* It is what an earlier run has left. */
		int err = status.st_nlink && unlink(path) ? errno : 0;

		close(fd);
		if (err) {
			errno = err;
			return -1;
		}
	}
}

/* All its storage is taken now, so that no process meets a full disk as a SIGBUS. */
static bool fill_in(int fd, const struct vb_spool_plan *plan)
{
	struct vb_spool header = { .magic = VB_SPOOL_MAGIC,
				   .capacity = plan->capacity,
				   .output_limit = plan->output_limit,
				   .written = UINT64_MAX };

	snprintf(header.output, sizeof(header.output), "%s", plan->output);
	errno = posix_fallocate(fd, 0,
				(off_t)(VB_SPOOL_HEADER_SIZE + plan->capacity * plan->record_size));
	return !errno && pwrite(fd, &header, sizeof(header), 0) == sizeof(header);
}

/* Otherwise whoever kills the program by its command line would kill its watcher too. */
static void rename_process(void)
{
	FILE *file = fopen("/proc/self/cmdline", "re");
	char *arguments = program_invocation_name;
	size_t length = 0;

	prctl(PR_SET_NAME, VB_WATCHER_NAME);
	if (!file)
		return;
	while (getc(file) == (unsigned char)arguments[length])
		length++;
	fclose(file);
	if (length)
		strncpy(arguments, VB_WATCHER_NAME, length - 1);
}

/* Nobody waits for a watcher: it holds no pipe, terminal or directory of the run's. */
static void detach(void)
{
	sigset_t none;

	setsid();
	rename_process();
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	closefrom(0);
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (open("/dev/null", O_RDWR) < 0)
			break;
	}
	if (chdir("/"))
		_exit(EXIT_FAILURE);
}

/* Sleeps for a round, but wakes as soon as the run ends. Returns whether it has. */
static bool await_end(pid_t run, int pidfd)
{
	struct pollfd end = { .fd = pidfd, .events = POLLIN };

	return poll(&end, 1, ROUND_MILLISECONDS) > 0 || (kill(run, 0) && errno == ESRCH);
}

static _Noreturn void watch(const char *path, const struct vb_spool_plan *plan, pid_t run)
{
	int pidfd = (int)syscall(SYS_pidfd_open, run, 0);
	int fd = open(path, O_RDWR | O_NOFOLLOW);
	struct vb_spool *spool = fd < 0 ? NULL : vb_spool_map(fd, plan->record_size);
	bool has_ended = false;

	for (unsigned idle_rounds = 0; spool;) {
		if (has_ended)
			poll(NULL, 0, ROUND_MILLISECONDS);
		else
			has_ended = await_end(run, pidfd);
		vb_spool_lock(fd, VB_SPOOL_OUTPUT, F_WRLCK, true);
		if (is_removed(fd))
			break;

		bool is_idle = has_ended && !vb_spool_is_locked(fd, VB_SPOOL_USERS);

		/* A trace is slow to read, so it is not read again in every round. */
		if (!is_idle || !idle_rounds || idle_rounds == IDLE_ROUNDS)
			plan->tend(fd, spool, is_idle);
		idle_rounds = is_idle ? idle_rounds + 1 : 0;
		if (idle_rounds > IDLE_ROUNDS) {
			unlink(path);
			break;
		}
		vb_spool_lock(fd, VB_SPOOL_OUTPUT, F_UNLCK, false);
	}
	_exit(EXIT_SUCCESS);
}

/* As a grandchild, so that the program does not find a child that it never made. */
static void start_watcher(const char *path, const struct vb_spool_plan *plan)
{
	pid_t run = getpid();
	/* The first process of a namespace would adopt it, and its end would kill it. */
	pid_t child = run == 1 ? -1 : fork();

	if (!child) {
		detach();
		if (!fork())
			watch(path, plan, run);
		_exit(EXIT_SUCCESS);
	}
	while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
		continue;
}

struct vb_spool *vb_spool_open(const struct vb_spool_plan *plan, struct vb_error *error)
{
	char *path = name_spool(plan);
	struct vb_spool *spool = NULL;
	bool is_new = false;
	int fd = open_locked(path, &is_new);

	if (fd >= 0 && (!is_new || fill_in(fd, plan))) {
		/* Before the mapping, with which the watcher would keep our lock. */
		if (is_new)
			start_watcher(path, plan);
		if (vb_spool_lock(fd, VB_SPOOL_USERS, F_RDLCK, true))
			spool = vb_spool_map(fd, plan->record_size);
	}
	if (spool) {
		vb_environment_set(plan->variable, path);
	} else {
		vb_fail(error, errno, "cannot use %s: %s", path, strerror(errno));
		if (fd >= 0 && is_new)
			unlink(path);
	}
	if (fd >= 0) {
		vb_spool_lock(fd, VB_SPOOL_OUTPUT, F_UNLCK, false);
		close(fd);
	}
	free(path);
	return spool;
}
