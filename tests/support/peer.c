#include "support/peer.h"

#include "support/objects.h"
#include "support/runner.h"
#include "support/waiting.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	MAX_PEERS = 256,
	SYNC_MARK = 0x53594e43,
};

struct peer {
	pid_t pid; /* 0 in a free slot */
	int socket;
};

static struct peer peers[MAX_PEERS];

static void free_slot(struct peer *peer)
{
	if (peer->pid)
		close(peer->socket);
	peer->pid = 0;
}

static struct peer *find_free_slot(void)
{
	for (size_t i = 0; i < MAX_PEERS; i++)
		if (!peers[i].pid)
			return &peers[i];
	FAIL("too many peers");
}

static void become_peer(const struct peer *parent)
{
	static const int caught_by_cmocka[] = { SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS };

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent->pid)
		_exit(EXIT_FAILURE);
	/* A failure must end this process, not jump into its copy of the runner. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (size_t i = 0; i < COUNT_OF(caught_by_cmocka); i++)
		(void)signal(caught_by_cmocka[i], SIG_DFL);
	for (size_t i = 0; i < MAX_PEERS; i++)
		free_slot(&peers[i]);
	disown_inherited();
}

struct peer *peer_start(void (*body)(struct peer *parent, const void *argument),
			const void *argument)
{
	struct peer *peer = find_free_slot();
	int sockets[2];

	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0);
	(void)fflush(NULL);

	struct peer parent = { .pid = getpid(), .socket = sockets[1] };
	pid_t pid = fork();

	REQUIRE(pid >= 0);
	if (pid == 0) {
		close(sockets[0]);
		become_peer(&parent);
		body(&parent, argument);
		peers_join_all();
		_exit(release_all() ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	close(sockets[1]);
	*peer = (struct peer){ .pid = pid, .socket = sockets[0] };
	return peer;
}

pid_t peer_pid(const struct peer *peer)
{
	return peer->pid;
}

int peer_socket(const struct peer *peer)
{
	return peer->socket;
}

void peer_send(struct peer *peer, const void *data, size_t length)
{
	if (send(peer->socket, data, length, MSG_NOSIGNAL) != (ssize_t)length)
		FAIL("cannot send to process %d: %s", peer->pid, strerror(errno));
}

void peer_receive(struct peer *peer, void *data, size_t length)
{
	for (size_t done = 0; done < length;) {
		if (!readable_within(peer->socket, PATIENCE_MS))
			FAIL("timed out waiting for process %d", peer->pid);

		ssize_t received = recv(peer->socket, (char *)data + done, length - done, 0);

		if (received <= 0)
			FAIL("process %d ended early", peer->pid);
		done += (size_t)received;
	}
}

void peer_tell(struct peer *peer, uint64_t value)
{
	peer_send(peer, &value, sizeof(value));
}

uint64_t peer_hear(struct peer *peer)
{
	uint64_t value = 0;

	peer_receive(peer, &value, sizeof(value));
	return value;
}

void peer_sync(struct peer *peer)
{
	peer_tell(peer, SYNC_MARK);
	REQUIRE(peer_hear(peer) == SYNC_MARK);
}

void peer_linger(struct peer *parent)
{
	readable_within(parent->socket, -1);
}

/* Returns the wait status, and frees the slot if the peer has ended. */
static int await_change(struct peer *peer, int options)
{
	int status = 0;

	WAIT_UNTIL(waitpid(peer->pid, &status, options | WNOHANG) == peer->pid);
	if (WIFEXITED(status) || WIFSIGNALED(status))
		free_slot(peer);
	return status;
}

static void send_signal(const struct peer *peer, int number)
{
	REQUIRE(peer->pid > 0);
	REQUIRE(kill(peer->pid, number) == 0);
}

void peer_join(struct peer *peer)
{
	REQUIRE(peer->pid > 0);
	shutdown(peer->socket, SHUT_WR);

	int status = await_change(peer, 0);

	if (status)
		FAIL("a peer failed, with wait status %#x", (unsigned)status);
}

void peer_kill(struct peer *peer)
{
	send_signal(peer, SIGKILL);

	int status = await_change(peer, 0);

	if (status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
		FAIL("a peer had already failed, with wait status %#x", (unsigned)status);
}

void peer_stop(struct peer *peer)
{
	send_signal(peer, SIGSTOP);

	int status = await_change(peer, WUNTRACED);

	REQUIRE(WIFSTOPPED(status));
}

void peer_continue(struct peer *peer)
{
	send_signal(peer, SIGCONT);
}

void die_after(uint64_t nanoseconds)
{
	struct sigevent death = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	/* Never 0, which would disarm the timer. */
	struct itimerspec moment = { .it_value.tv_nsec = (long)(nanoseconds | 1) };
	timer_t timer;

	REQUIRE(!timer_create(CLOCK_MONOTONIC, &death, &timer));
	REQUIRE(!timer_settime(timer, 0, &moment, NULL));
}

void *shared_memory(size_t length)
{
	return map_memory(length, MAP_SHARED);
}

void peers_join_all(void)
{
	for (size_t i = 0; i < MAX_PEERS; i++)
		if (peers[i].pid)
			peer_join(&peers[i]);
}

void peers_kill_all(void)
{
	for (size_t i = 0; i < MAX_PEERS; i++) {
		if (peers[i].pid) {
			kill(peers[i].pid, SIGKILL);
			waitpid(peers[i].pid, NULL, 0);
			free_slot(&peers[i]);
		}
	}
}
