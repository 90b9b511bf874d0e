/* Stays as the program's parent, to relay signals, run the hooks and set the exit status. */
#include "cli/supervisor.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/report.h"

enum {
	EXIT_TIMED_OUT = 124,
	MOST_HOOKS = 8,
};

static int (*end_hooks[MOST_HOOKS])(int wait_status);
static size_t end_hook_count;
static void (*deadline_hook)(pid_t program);
static uint64_t time_limit;

void vb_supervisor_at_end(int (*hook)(int wait_status))
{
	if (end_hook_count == MOST_HOOKS)
		vb_die(VB_EXIT_SETUP, "too many options wait for the program's end");
	end_hooks[end_hook_count++] = hook;
}

void vb_supervisor_at_deadline(uint64_t limit, void (*hook)(pid_t program))
{
	time_limit = limit;
	deadline_hook = hook;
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

	if (number == SIGCHLD && info->si_code > 0)
		return true;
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

static int time_out(pid_t program)
{
	deadline_hook(program);
	/* The hook may have reaped it, and then its id may be another's. */
	if (!waitpid(program, NULL, WNOHANG)) {
		kill(program, SIGKILL);
		waitpid(program, NULL, 0);
	}
	return W_EXITCODE(EXIT_TIMED_OUT, 0);
}

/* Reaps the adopted processes that have ended. The program is left to our caller. */
static void reap_orphans(pid_t program)
{
	for (;;) {
		siginfo_t info = { 0 };

		if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) || !info.si_pid ||
		    info.si_pid == program)
			return;
		waitpid(info.si_pid, NULL, 0);
	}
}

/* Returns the program's wait status. We stop when it does, if we were asked to as well. */
static int relay_signals(pid_t program, const sigset_t *all)
{
	bool asked_to_stop = false, has_stopped = false;
	uint64_t start = vb_now();
	siginfo_t info;
	int status;

	for (;;) {
		uint64_t spent = vb_now() - start;

		if (deadline_hook && spent >= time_limit)
			return time_out(program);

		const struct timespec left = vb_timespec(time_limit - spent);

		if (sigtimedwait(all, &info, deadline_hook ? &left : NULL) < 0)
			continue;
		reap_orphans(program);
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

static _Noreturn void supervise(pid_t program, const sigset_t *all)
{
	close_descriptors();

	int status = relay_signals(program, all);
	int failure = 0;

	for (size_t i = 0; i < end_hook_count; i++) {
		int verdict = end_hooks[i](status);

		failure = failure ? failure : verdict;
	}
	if (WIFSIGNALED(status)) {
		/* Dump no core of our own, which could replace the program's. */
		prctl(PR_SET_DUMPABLE, 0);
		die_by_signal(WTERMSIG(status));
		_exit(128 + WTERMSIG(status));
	}
	_exit(WEXITSTATUS(status) ? WEXITSTATUS(status) : failure);
}

void vb_supervise(void)
{
	if (!end_hook_count && !deadline_hook)
		return;
	if (deadline_hook)
		prctl(PR_SET_CHILD_SUBREAPER, 1);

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
		supervise(program, &all);

	/* SIGKILL cannot be relayed, so the kernel kills the program if we die. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != supervisor)
		raise(SIGKILL);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
}
