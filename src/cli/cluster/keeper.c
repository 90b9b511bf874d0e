/* The process that builds a cluster, serves requests in it, and clears it away. */
#include "cli/cluster/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cluster/network.h"
#include "cli/cluster/outages.h"
#include "cli/cluster/processes.h"
#include "cli/cluster/session.h"
#include "cli/report.h"
#include "fabric/keeper.h"

struct child {
	pid_t pid;
	uint32_t node;
};

static const struct vb_topology *topology;
static struct child *sessions;
static size_t session_count;
static int listener, signals;
/* Joins the command and the keeper. Each takes its end for the other's. */
static int lifeline = -1;
static pid_t keeper;

static void reap(void)
{
	struct signalfd_siginfo ignored;

	if (read(signals, &ignored, sizeof(ignored)) < 0)
		return;
	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
		for (size_t i = session_count; i--;) {
			if (sessions[i].pid == pid)
				sessions[i] = sessions[--session_count];
		}
	}
}

static void start_session(uint32_t node, int client)
{
	struct child *more = reallocarray(sessions, session_count + 1, sizeof(*sessions));

	if (!more)
		return;
	sessions = more;

	pid_t pid = fork();

	if (!pid) {
		close(listener);
		close(signals);
		close(lifeline);
		vb_session_serve(topology, node, client);
	}
	if (pid > 0)
		sessions[session_count++] = (struct child){ pid, node };
}

static void end_processes(uint32_t node)
{
	for (size_t i = 0; i < session_count; i++) {
		if (sessions[i].node == node)
			kill(sessions[i].pid, SIGTERM);
	}
	for (size_t i = session_count; i--;) {
		if (sessions[i].node == node) {
			waitpid(sessions[i].pid, NULL, 0);
			sessions[i] = sessions[--session_count];
		}
	}
}

static void answer(int client, const struct vb_keeper_request *request)
{
	uint32_t node = request->path.to_node;
	int result = (int)topology->nics;

	if (request->task == VB_KEEPER_START) {
		if (node && node <= topology->node_count && !vb_node_off_since(node))
			start_session(node, client);
		return;
	}
	if (request->task == VB_KEEPER_ATTEND)
		result = vb_outages_catch_up(topology, end_processes) ? 0 : -errno;
	send(client, &result, sizeof(result), MSG_NOSIGNAL);
}

/* A client that is stopped before it has asked must not keep us from noticing the command's end. */
static void serve_client(void)
{
	int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	struct pollfd ready[] = { { client, POLLIN, 0 }, { lifeline, POLLIN, 0 } };
	struct vb_keeper_request request;

	if (client < 0)
		return;
	poll(ready, VB_COUNT(ready), -1);
	if (recv(client, &request, sizeof(request), MSG_DONTWAIT) == sizeof(request))
		answer(client, &request);
	close(client);
}

static bool listen_in_fabric(struct vb_error *error)
{
	const struct sockaddr_un address = vb_keeper_address();

	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (listener < 0 || bind(listener, (const struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN))
		return vb_fail(error, errno, "cannot listen in fabric '%s': %s",
			       vb_settings()->fabric,
			       errno == EADDRINUSE ? "it has a cluster already" : strerror(errno));
	return true;
}

/* The nodes must be the fabric's first, so that their numbers are their records' ids. */
static bool enter_hardware(struct vb_error *error)
{
	for (uint32_t node = 1; node <= topology->node_count; node++) {
		struct vb_node_key key = { .network = node };

		memcpy(key.name, topology->nodes[node].name, strlen(topology->nodes[node].name));
		if (vb_hardware_obtain(VB_RECORD_NODE, &key) != node)
			return vb_fail(error, EBUSY,
				       "fabric '%s' is in use, and a cluster needs one of its own: "
				       "choose another --fabric",
				       vb_settings()->fabric);
	}
	for (size_t i = 0; i < topology->path_count; i++) {
		const struct vb_topology_path *path = &topology->paths[i];

		if (!vb_path_set(path->key, path->conditions))
			return vb_fail(error, errno, "cannot set a path's conditions: %m");
	}
	return (vb_outages_start(topology) && vb_outages_catch_up(topology, end_processes)) ||
	       vb_fail(error, errno, "cannot set a path's conditions: %m");
}

static void serve(void)
{
	struct pollfd ready[] = { { lifeline, POLLIN, 0 },
				  { signals, POLLIN, 0 },
				  { listener, POLLIN, 0 } };

	while (poll(ready, VB_COUNT(ready), vb_outages_timeout()) < 0 || !ready[0].revents) {
		if (!vb_outages_timeout())
			vb_outages_catch_up(topology, end_processes);
		if (ready[1].revents)
			reap();
		if (ready[2].revents)
			serve_client();
	}
}

static _Noreturn void keep(void)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	struct vb_error error = { 0 };
	sigset_t all;

	/* A signal to the command's whole process group must leave us to clear up. */
	setpgid(0, 0);
	prctl(PR_SET_NAME, VB_KEEPER_NAME);
	sigfillset(&all);
	signals = vb_signals_as_descriptor(&all);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);

	bool listens = listen_in_fabric(&error);
	bool is_ready = listens &&
			(!topology->has_namespaces || vb_network_build(topology, &error)) &&
			enter_hardware(&error);

	send(lifeline, &error, sizeof(error), MSG_NOSIGNAL);
	if (is_ready)
		serve();
	/* First, so that a client can tell the cluster's end from its node's. */
	close(listener);
	vb_end_descendants();
	if (listens)
		unlinkat(vb_fabric_dir(), VB_KEEPER_FILE, 0);
	vb_fabric_close();
	_exit(0);
}

void vb_keeper_start(const struct vb_topology *wanted)
{
	struct vb_error error;
	int ends[2];

	topology = wanted;
	/* If it is the keeper that is killed, its descendants come to us. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) || (keeper = fork()) < 0)
		vb_die(VB_EXIT_SETUP, "cannot start the cluster: %s", strerror(errno));
	lifeline = ends[!keeper];
	close(ends[!!keeper]);
	if (!keeper)
		keep();
	if (recv(lifeline, &error, sizeof(error), 0) != sizeof(error))
		vb_fail(&error, ESRCH, "the process that makes the cluster was killed");
	if (error.code)
		vb_die(VB_EXIT_SETUP, "%s", error.text);
}

void vb_keeper_stop(void)
{
	int status = 0;

	if (keeper <= 0)
		return;
	close(lifeline);
	waitpid(keeper, &status, 0);
	keeper = 0;
	if (status)
		vb_end_descendants();
}
