/* Asks the keeper to start a program, passes signals on to it, and learns how it ended. */
#include "cli/cluster/client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cluster/processes.h"
#include "cli/cluster/session.h"
#include "cli/report.h"
#include "fabric/cluster.h"
#include "fabric/keeper.h"

void vb_client_fill_streams(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDWR);
	while (fd >= 0 && fd <= STDERR_FILENO);
	close(fd);
}

int vb_client_catch_signals(void)
{
	static const int passed_on[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGABRT, SIGUSR1,
					 SIGUSR2, SIGALRM, SIGTERM, SIGWINCH };
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < VB_COUNT(passed_on); i++)
		sigaddset(&signals, passed_on[i]);
	return vb_signals_as_descriptor(&signals);
}

static FILE *write_words(char **arguments, bool with_environment)
{
	FILE *file = fdopen(memfd_create("verbena-words", MFD_CLOEXEC), "w");
	size_t count = 0;

	while (arguments[count])
		count++;
	if (!file)
		return NULL;
	fprintf(file, "%zu%c", count, '\0');
	for (char **word = arguments; *word; word++)
		fprintf(file, "%s%c", *word, '\0');
	for (char **word = environ; with_environment && *word; word++)
		fprintf(file, "%s%c", *word, '\0');
	if (!fflush(file))
		return file;
	fclose(file);
	return NULL;
}

static bool send_start(int connection, const int fds[VB_ENCLOSURES])
{
	pid_t group = getpgrp();
	struct iovec body = { &group, sizeof(group) };
	union vb_enclosures control = { .room = { 0 } };
	const struct msghdr message = { .msg_iov = &body,
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = sizeof(control) };

	control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(VB_ENCLOSURES * sizeof(int)),
					   .cmsg_level = SOL_SOCKET,
					   .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(&control.header), fds, VB_ENCLOSURES * sizeof(int));
	/* A user may have only so many descriptors in flight, and sessions soon take theirs. */
	while (sendmsg(connection, &message, MSG_NOSIGNAL) < 0) {
		/*
		 * The keeper hangs up if the node has no power, which vb_client_finish() reports.
		 */
		if (errno != ETOOMANYREFS)
			return errno == EPIPE || errno == ECONNRESET;
		usleep(1000);
	}
	return true;
}

int vb_client_start(uint32_t node, char **arguments, const int streams[3], bool with_environment)
{
	const struct vb_keeper_request request = { VB_KEEPER_START, { .to_node = node } };
	FILE *words = write_words(arguments, with_environment);
	/* Unlike ".", this needs no right to search the directory. */
	int directory = open("/proc/self/cwd", O_PATH | O_CLOEXEC);
	int connection = words && directory >= 0 ? vb_keeper_connect() : -1;

	if (connection < 0 || send(connection, &request, sizeof(request), MSG_NOSIGNAL) < 0 ||
	    !send_start(connection, (const int[]){ streams[0], streams[1], streams[2], directory,
						   fileno(words) }))
		vb_die(VB_EXIT_SETUP, "cannot start a program on %s: %s", vb_node_name(node),
		       errno == ENOENT ? "the cluster has ended" : strerror(errno));
	fclose(words);
	close(directory);
	return connection;
}

void vb_client_relay(int signals, const int *connections, uint32_t count)
{
	struct signalfd_siginfo info;

	if (read(signals, &info, sizeof(info)) != sizeof(info))
		return;

	/*
	 * A terminal signals the whole process group, except that it hangs up on the leader alone.
	 */
	bool is_ours_alone = info.ssi_code != SI_KERNEL || info.ssi_signo == SIGALRM ||
			     (info.ssi_signo == SIGHUP && getsid(0) == getpid());
	const struct vb_session_signal signal = { (int)info.ssi_signo, !is_ours_alone };

	for (uint32_t i = 0; i < count; i++) {
		if (connections[i] >= 0)
			send(connections[i], &signal, sizeof(signal), MSG_NOSIGNAL);
	}
}

bool vb_client_finish(int connection, int *status)
{
	ssize_t size = recv(connection, status, sizeof(*status), 0);

	/* A signal that the session never read is reported first, and the answer is still there. */
	if (size < 0 && errno == ECONNRESET)
		size = recv(connection, status, sizeof(*status), 0);
	close(connection);
	return size == sizeof(*status);
}

bool vb_client_report_loss(uint32_t node)
{
	int keeper = vb_keeper_connect();

	if (keeper >= 0) {
		close(keeper);
		fprintf(stderr, "verbena: %s has gone down\n", vb_node_name(node));
	} else if (!vb_in_cluster()) {
		/* A client on a node is about to be killed too, and has nothing to tell. */
		fprintf(stderr, "verbena: the cluster has ended under the program on %s\n",
			vb_node_name(node));
	}
	return keeper >= 0;
}

int vb_client_run(uint32_t node, char **arguments, bool with_environment)
{
	static const int streams[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO };
	int signals = vb_client_catch_signals(), status;
	int connection = vb_client_start(node, arguments, streams, with_environment);
	struct pollfd ready[] = { { connection, POLLIN, 0 }, { signals, POLLIN, 0 } };
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	/* A pipe must end when the program closes it. */
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	close(null);
	while (!ready[0].revents) {
		if (poll(ready, VB_COUNT(ready), -1) > 0 && ready[1].revents)
			vb_client_relay(signals, &connection, 1);
	}
	if (vb_client_finish(connection, &status))
		return status;
	vb_client_report_loss(node);
	return W_EXITCODE(VB_EXIT_NODE_LOST, 0);
}
