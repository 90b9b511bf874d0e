/* Runs the command for one finding, in such a way that the program sees no child and no signal. */
#include "check/describer.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/handover.h"

/* These functions run in our memory but in another process, of which a sanitizer knows nothing. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread")))

/* clone(), under the name that ThreadSanitizer does not take for a fork. */
int plain_clone(int (*run)(void *), void *stack, int flags, void *argument, ...) __asm__("__clone");

enum {
	STACK_SIZE = 32 << 10
};

struct launch {
	_Alignas(16) char stacks[2][STACK_SIZE];
	const char *arguments[5];
	int command; /* a descriptor, if it was handed over */
	int files[VB_DESCRIBER_FILES];
	char program[PATH_MAX];
};

static char command_path[PATH_MAX];
static int first_confinement;

static int confinement(void)
{
	return 2 * prctl(PR_GET_SECCOMP, 0, 0, 0, 0) + prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
}

__attribute__((constructor)) static void find_command(void)
{
	Dl_info library;

	first_confinement = confinement();
	if (!dladdr(command_path, &library))
		return;

	int directory = (int)(basename(library.dli_fname) - library.dli_fname);

	snprintf(command_path, sizeof(command_path), "%.*s../../bin/verbena", directory,
		 library.dli_fname);
}

const char *vb_describer_path(void)
{
	return command_path;
}

UNSANITIZED static int become_command(void *argument)
{
	const struct launch *launch = argument;
	const char *const environment[] = { NULL };
	long copies[VB_DESCRIBER_FILES];
	long command = syscall(SYS_fcntl, launch->command, F_DUPFD_CLOEXEC, VB_DESCRIBER_FILES);

	/* First out of the way, because a file may have the number that another is to get. */
	for (int fd = 0; fd < VB_DESCRIBER_FILES; fd++)
		copies[fd] =
			syscall(SYS_fcntl, launch->files[fd], F_DUPFD_CLOEXEC, VB_DESCRIBER_FILES);
	for (int fd = 0; fd < VB_DESCRIBER_FILES; fd++) {
		if (launch->files[fd] < 0)
			syscall(SYS_close, fd);
		else if (syscall(SYS_dup3, copies[fd], fd, 0) < 0)
			return EXIT_FAILURE;
	}
	if (command >= 0)
		syscall(SYS_execveat, command, "", launch->arguments, environment, AT_EMPTY_PATH);
	syscall(SYS_execve, command_path, launch->arguments, environment);
	return EXIT_FAILURE;
}

/* A child that has called exec sends SIGCHLD, so the command needs a parent that has not. */
UNSANITIZED static int be_parent(void *argument)
{
	struct launch *launch = argument;
	int child = plain_clone(become_command, launch->stacks[1] + STACK_SIZE,
				CLONE_VM | CLONE_VFORK | SIGCHLD, launch);

	if (child > 0)
		syscall(SYS_wait4, child, NULL, __WALL, NULL);
	return EXIT_SUCCESS;
}

static void run_command(struct launch *launch)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int parent = plain_clone(be_parent, launch->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK,
				 launch);

	if (parent > 0)
		syscall(SYS_wait4, parent, NULL, __WALL, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static char *read_answer(int fd)
{
	struct stat status;
	char *answer = !fstat(fd, &status) && status.st_size ? malloc(status.st_size) : NULL;

	if (answer && pread(fd, answer, status.st_size, 0) == status.st_size &&
	    !answer[status.st_size - 1] && strchr(answer, '\n'))
		return answer;
	free(answer);
	return NULL;
}

char *vb_describe_finding(const char *json, const char *suppressions)
{
	static const char self[] = "/proc/self/exe";
	/* A program that has sandboxed itself may be killed for starting a process. */
	struct launch *launch =
		confinement() == first_confinement ? calloc(1, sizeof(*launch)) : NULL;

	if (!launch)
		return NULL;

	int *files = launch->files;

	launch->arguments[0] = "verbena";
	launch->arguments[1] = VB_DESCRIBE_COMMAND;
	launch->arguments[2] = json;
	launch->arguments[3] = launch->program;
	launch->command = vb_handover_find(command_path);
	files[STDIN_FILENO] = -1;
	files[VB_DESCRIBER_ANSWER] = memfd_create("verbena-finding", MFD_CLOEXEC);
	files[VB_DESCRIBER_ERRORS] = memfd_create("verbena-errors", MFD_CLOEXEC);
	files[VB_DESCRIBER_SUPPRESSIONS] =
		suppressions ? vb_handover_open(suppressions, O_RDONLY | O_NONBLOCK, 0) : -1;
	files[VB_DESCRIBER_PROGRAM] = readlink(self, launch->program, PATH_MAX - 1) > 0
					      ? open(self, O_RDONLY | O_CLOEXEC)
					      : -1;
	if (files[VB_DESCRIBER_ANSWER] >= 0)
		run_command(launch);

	char *answer = read_answer(files[VB_DESCRIBER_ANSWER]);

	for (int fd = 0; fd < VB_DESCRIBER_FILES; fd++) {
		if (files[fd] >= 0)
			close(files[fd]);
	}
	free(launch);
	return answer;
}
