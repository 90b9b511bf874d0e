/* Stays as the program's parent under --check, to relay signals and set the exit status. */
#include "cli/supervisor.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "check/report_file.h"
#include "check/settings.h"
#include "cli/environment.h"
#include "cli/report.h"

enum {
	EXIT_CHECK_FAILED = 99
};

/* Only an error creates the file, so a run that is killed rarely leaves one. */
static char *name_error_file(void)
{
	const char *const places[] = { getenv("TMPDIR"), "/tmp", "/dev/shm",
				       getenv("VERBENA_DIR") };

	for (size_t i = 0; i < VB_COUNT(places); i++) {
		if (places[i] && *places[i] == '/' && !access(places[i], W_OK | X_OK))
			return vb_text("%s/verbena-errors-%016" PRIx64, places[i], vb_random());
	}
	vb_die(VB_EXIT_SETUP, "--check needs a directory that it can write to: set TMPDIR");
}

static size_t take_error_count(const char *path)
{
	struct stat status;

	if (lstat(path, &status))
		return 0;
	unlink(path);
	return (size_t)status.st_size;
}

/*
 * Closes our copies, so that a pipe ends when the program closes it. We keep stderr for the
 * summary.
 */
static void close_descriptors(void)
{
	DIR *listing = opendir("/proc/self/fd");

	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (fd > STDERR_FILENO && fd != dirfd(listing))
			close(fd);
	}
	if (listing)
		closedir(listing);
}

static void die_by_signal(int number)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, number);
	signal(number, SIG_DFL);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigprocmask(SIG_BLOCK, &only, NULL);
}

/* A terminal signals the whole process group, except that it hangs up on the leader alone. */
static bool program_got_it_too(const siginfo_t *info, pid_t program)
{
	int number = info->si_signo;

	if (info->si_code != SI_KERNEL)
		return info->si_pid == program;
	if (number == SIGHUP || number == SIGCONT)
		return getsid(0) != getpid();
	return number != SIGALRM;
}

static bool asks_to_stop(int number)
{
	return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

/* Returns the program's wait status. We stop when it does, if we were asked to as well. */
static int relay_signals(pid_t program, const sigset_t *all)
{
	bool asked_to_stop = false, has_stopped = false;
	siginfo_t info;
	int status;

	for (;;) {
		if (sigwaitinfo(all, &info) < 0)
			continue;
		if (!program_got_it_too(&info, program))
			kill(program, info.si_signo);
		asked_to_stop |= asks_to_stop(info.si_signo);
		while (waitpid(program, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
			if (WIFEXITED(status) || WIFSIGNALED(status))
				return status;
			has_stopped = WIFSTOPPED(status);
		}
		if (asked_to_stop && has_stopped) {
			asked_to_stop = has_stopped = false;
			raise(SIGSTOP);
		}
	}
}

static _Noreturn void end_as(int status, size_t errors)
{
	if (errors)
		vb_log("--check found %zu error%s", errors, errors == 1 ? "" : "s");
	if (WIFSIGNALED(status)) {
		/* Dump no core of our own, which could replace the program's. */
		prctl(PR_SET_DUMPABLE, 0);
		die_by_signal(WTERMSIG(status));
		_exit(128 + WTERMSIG(status));
	}
	_exit(!WEXITSTATUS(status) && errors ? EXIT_CHECK_FAILED : WEXITSTATUS(status));
}

static _Noreturn void supervise(pid_t program, const sigset_t *all, const char *error_file)
{
	const char *outer_file = vb_check_variable(VB_ERRORS_VARIABLE);

	close_descriptors();

	int status = relay_signals(program, all);
	size_t errors = take_error_count(error_file);

	if (errors && outer_file)
		vb_error_file_add(outer_file, errors);
	end_as(status, errors);
}

void vb_supervise(void)
{
	char *error_file = name_error_file();
	pid_t supervisor = getpid();
	sigset_t all, blocked;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &blocked);

	/* If SIGCHLD were ignored, the program's status would be lost. */
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	pid_t program = fork();

	if (program < 0)
		vb_die(VB_EXIT_SETUP, "cannot start the program: %s", strerror(errno));
	if (program)
		supervise(program, &all, error_file);

	/* SIGKILL cannot be relayed, so the kernel kills the program if we die. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != supervisor)
		raise(SIGKILL);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	vb_environment_set(VB_ERRORS_VARIABLE, error_file);
	free(error_file);
}
