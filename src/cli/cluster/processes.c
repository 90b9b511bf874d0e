/* Keeping what programs inherit, and ending processes. */
#include "cli/cluster/processes.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/report.h"

static sigset_t blocked;
static sighandler_t on_child;
static struct rlimit descriptors;

void vb_inheritance_save(void)
{
	sigprocmask(SIG_SETMASK, NULL, &blocked);
	/* If SIGCHLD were ignored, the programs' statuses would be lost. */
	on_child = signal(SIGCHLD, SIG_DFL);
	getrlimit(RLIMIT_NOFILE, &descriptors);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ descriptors.rlim_max, descriptors.rlim_max });
}

void vb_inheritance_restore(void)
{
	setrlimit(RLIMIT_NOFILE, &descriptors);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
}

int vb_signals_as_descriptor(const sigset_t *signals)
{
	int fd = sigprocmask(SIG_BLOCK, signals, NULL) ? -1 : signalfd(-1, signals, SFD_CLOEXEC);

	if (fd < 0)
		vb_die(VB_EXIT_SETUP, "cannot wait for signals: %s", strerror(errno));
	return fd;
}

/* Only children are signalled, because no other process's id is sure to stay its own. */
static unsigned kill_children(void)
{
	DIR *listing = opendir("/proc");
	unsigned count = 0;

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		siginfo_t info;

		if (pid > 0 && !waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT))
			count += !kill(pid, SIGKILL);
	}
	if (listing)
		closedir(listing);
	return count;
}

/* We adopt the children of those that die, so every generation has its turn. */
void vb_end_descendants(void)
{
	for (unsigned count; (count = kill_children());) {
		while (count--)
			wait(NULL);
	}
}

void vb_exit_like(int wait_status)
{
	sigset_t only;

	if (!WIFSIGNALED(wait_status))
		exit(WEXITSTATUS(wait_status));
	/* Dump no core of our own, which could replace the program's. */
	prctl(PR_SET_DUMPABLE, 0);
	sigemptyset(&only);
	sigaddset(&only, WTERMSIG(wait_status));
	signal(WTERMSIG(wait_status), SIG_DFL);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(WTERMSIG(wait_status));
	exit(128 + WTERMSIG(wait_status));
}
