/* Starts a client's program on a node, and stays as the parent of all that it starts. */
#include "cli/cluster/session.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cluster/node.h"
#include "cli/cluster/processes.h"
#include "cli/environment.h"
#include "cli/report.h"
#include "cli/run.h"

struct session {
	int client; /* -1 once it has its answer, or has gone */
	pid_t group;
	int fds[VB_ENCLOSURES];
	pid_t program; /* 0 once it has ended */
};

static bool receive_start(struct session *session)
{
	union vb_enclosures control = { .room = { 0 } };
	struct iovec body = { &session->group, sizeof(session->group) };
	struct msghdr message = { .msg_iov = &body,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	if (recvmsg(session->client, &message, MSG_CMSG_CLOEXEC) != sizeof(session->group) ||
	    control.header.cmsg_len != CMSG_LEN(sizeof(session->fds)))
		return false;
	memcpy(session->fds, CMSG_DATA(&control.header), sizeof(session->fds));
	return true;
}

static char *read_word(FILE *file)
{
	char *word = NULL;
	size_t room = 0;

	if (getdelim(&word, &room, '\0', file) > 0)
		return word;
	free(word);
	return NULL;
}

/* Returns the arguments. A client that sends no environment gets the cluster's own. */
static char **take_words(int fd)
{
	FILE *file = lseek(fd, 0, SEEK_SET) ? NULL : fdopen(fd, "r");
	char *word = file ? read_word(file) : NULL;
	size_t count = word ? strtoul(word, NULL, 10) : 0;
	char **arguments = count ? (char **)calloc(count + 1, sizeof(*arguments)) : NULL;

	free(word);
	if (!arguments)
		vb_die(VB_EXIT_SETUP, "cannot read the program's arguments");
	for (size_t i = 0; i < count; i++)
		arguments[i] = read_word(file);
	for (bool is_first = true; (word = read_word(file)); is_first = false) {
		if (is_first)
			clearenv();
		putenv(word);
	}
	fclose(file);
	return arguments;
}

/*
 * By name if it can, because the descriptor leads into the mounts of the client's node. A client in
 * a directory that it may not search has inherited that, and so have we.
 */
static void enter_directory(int fd)
{
	char *link = vb_text("/proc/self/fd/%d", fd), path[PATH_MAX] = "";

	if ((readlink(link, path, sizeof(path) - 1) < 0 || chdir(path)) && fchdir(fd) &&
	    errno != EACCES)
		vb_die(VB_EXIT_SETUP, "cannot enter the working directory: %s", strerror(errno));
	free(link);
}

static _Noreturn void become_program(const struct vb_topology *topology, uint32_t node,
				     const struct session *session)
{
	const char *own_profile = topology->nodes[node].profile,
		   *common = getenv("VERBENA_PROFILE");
	char *profile = vb_text("%s", own_profile ? own_profile : common ? common : "");
	struct vb_error error;

	/* For the case that the whole cluster is killed at once, and nobody is left to clear up. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		dup2(session->fds[fd], fd);
	/* The terminal is then the program's too. This fails for a client of another session. */
	setpgid(0, session->group);

	char **arguments = take_words(session->fds[VB_ENCLOSED_WORDS]);

	vb_environment_set(VB_NODE_VARIABLE, topology->nodes[node].name);
	if (*profile)
		vb_environment_set("VERBENA_PROFILE", profile);
	else
		unsetenv("VERBENA_PROFILE");
	free(profile);
	enter_directory(session->fds[VB_ENCLOSED_DIRECTORY]);
	if (!vb_node_enter(topology, node, &error))
		vb_die(VB_EXIT_SETUP, "%s: %s", topology->nodes[node].name, error.text);
	vb_inheritance_restore();
	vb_run_exec(arguments);
}

static void hang_up(struct session *session)
{
	close(session->client);
	session->client = -1;
}

static void hear_client(struct session *session)
{
	struct vb_session_signal signal;

	if (recv(session->client, &signal, sizeof(signal), 0) != sizeof(signal)) {
		kill(session->program, SIGKILL);
		hang_up(session);
	} else if (!signal.is_from_terminal || getpgid(session->program) != session->group) {
		kill(session->program, signal.number);
	}
}

/* Returns whether any process is left. */
static bool reap(struct session *session)
{
	int status;
	pid_t child;

	while ((child = waitpid(-1, &status, WNOHANG)) > 0) {
		if (child != session->program)
			continue;
		session->program = 0;
		send(session->client, &status, sizeof(status), MSG_NOSIGNAL);
		hang_up(session);
	}
	return !child;
}

/* Returns whether to go on. */
static bool hear_signal(struct session *session, int signals)
{
	struct signalfd_siginfo info;

	if (read(signals, &info, sizeof(info)) == sizeof(info) && info.ssi_signo == SIGTERM &&
	    (pid_t)info.ssi_pid == getppid())
		return false;
	return reap(session);
}

void vb_session_serve(const struct vb_topology *topology, uint32_t node, int client)
{
	struct session session = { .client = client };
	sigset_t all;

	prctl(PR_SET_CHILD_SUBREAPER, 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (!receive_start(&session))
		_exit(1);
	session.program = fork();
	if (!session.program)
		become_program(topology, node, &session);
	if (session.program < 0) {
		int status = W_EXITCODE(VB_EXIT_SETUP, 0);

		dprintf(session.fds[STDERR_FILENO], "verbena: cannot start the program: %m\n");
		_exit(send(client, &status, sizeof(status), MSG_NOSIGNAL) < 0);
	}
	/* A pipe must end when the program closes it. */
	for (int i = 0; i < VB_ENCLOSURES; i++)
		close(session.fds[i]);
	sigfillset(&all);
	for (int signals = vb_signals_as_descriptor(&all);;) {
		struct pollfd ready[] = { { signals, POLLIN, 0 }, { session.client, POLLIN, 0 } };

		poll(ready, VB_COUNT(ready), -1);
		if (ready[1].revents)
			hear_client(&session);
		if (ready[0].revents && !hear_signal(&session, signals))
			break;
	}
	vb_end_descendants();
	_exit(0);
}
