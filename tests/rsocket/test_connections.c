#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "rsocket/sockets.h"

TEST(only_ip_streams_exist)
{
	EXPECT_ERRNO(rsocket(AF_UNIX, SOCK_STREAM, 0), EAFNOSUPPORT);
	EXPECT_ERRNO(rsocket(AF_INET, SOCK_DGRAM, 0), ESOCKTNOSUPPORT);
	EXPECT_ERRNO(rsocket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
}

TEST(calls_in_the_wrong_state_are_refused)
{
	int idle = open_socket();
	struct pair pair = connected_pair();
	char byte = 0;

	EXPECT_ERRNO(rsend(idle, &byte, 1, 0), ENOTCONN);
	EXPECT_ERRNO(rrecv(idle, &byte, 1, 0), ENOTCONN);
	EXPECT_ERRNO(rshutdown(idle, SHUT_WR), ENOTCONN);
	EXPECT_ERRNO(raccept(idle, NULL, NULL), EINVAL);
	EXPECT_ERRNO(dial(pair.client, address_of(pair.server)), EISCONN);
	EXPECT_ERRNO(rlisten(pair.client, 1), EINVAL);
	EXPECT_ERRNO(rsend(pair.client, &byte, 1, MSG_OOB), EOPNOTSUPP);
	close_socket(idle);
	EXPECT_ERRNO(rclose(idle), EBADF);
	EXPECT_ERRNO(rread(-1, &byte, 1), EBADF);
}

TEST(each_side_knows_the_address_of_the_other)
{
	struct pair pair = connected_pair();
	int fds[] = { pair.client, pair.server };

	for (int side = 0; side < 2; side++) {
		struct sockaddr_storage peer, expected = address_of(fds[!side]);
		socklen_t length = sizeof(peer);

		assert_int_equal(rgetpeername(fds[side], (struct sockaddr *)&peer, &length), 0);
		assert_int_equal(length, sizeof(struct sockaddr_in));
		assert_memory_equal(&peer, &expected, length);
	}
}

TEST(a_port_is_taken_until_its_listener_closes)
{
	int first = listening(open_socket()), second = open_socket();
	struct sockaddr_storage address = address_of(first);

	EXPECT_ERRNO(rbind(second, (struct sockaddr *)&address, sizeof(address)), EADDRINUSE);
	close_socket(first);
	EXPECT_ERRNO(dial(open_socket(), address), ECONNREFUSED);
	assert_int_equal(rbind(second, (struct sockaddr *)&address, sizeof(address)), 0);
}

TEST(a_nonblocking_connect_reports_through_poll)
{
	int listener = listening(open_socket());
	int welcome = open_socket(), late = open_socket();
	struct sockaddr_storage address = address_of(listener);
	int fds[] = { listener, welcome, late };

	for (size_t i = 0; i < COUNT_OF(fds); i++)
		assert_int_equal(rfcntl(fds[i], F_SETFL, O_NONBLOCK), 0);
	assert_true(rfcntl(listener, F_GETFL) & O_NONBLOCK);
	EXPECT_ERRNO(raccept(listener, NULL, NULL), EAGAIN);
	EXPECT_ERRNO(dial(welcome, address), EINPROGRESS);
	assert_int_equal(events_of(welcome, POLLOUT, PATIENCE_MS), POLLOUT);
	assert_int_equal(get_option(welcome, SOL_SOCKET, SO_ERROR), 0);
	assert_int_equal(events_of(listener, POLLIN, PATIENCE_MS), POLLIN);
	send_text(welcome, "early");
	expect_text(accept_from(listener), "early");

	close_socket(listener);
	EXPECT_ERRNO(dial(late, address), EINPROGRESS);
	assert_int_equal(events_of(late, POLLOUT, PATIENCE_MS), POLLOUT | POLLERR | POLLHUP);
	assert_int_equal(get_option(late, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
	assert_int_equal(get_option(late, SOL_SOCKET, SO_ERROR), 0);
}

TEST(a_client_of_another_protocol_is_rejected)
{
	int listener = listening(open_socket());
	struct sockaddr_storage address = address_of(listener);
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct rdma_cm_id *id;

	assert_int_equal(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
	assert_int_equal(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, PATIENCE_MS), 0);
	assert_int_equal(rdma_resolve_route(id, PATIENCE_MS), 0);
	assert_int_equal(rdma_create_qp(id, NULL, &attr), 0);
	EXPECT_ERRNO(rdma_connect(id, NULL), ECONNREFUSED);
	rdma_destroy_ep(id);
	assert_int_equal(events_of(listener, POLLIN, 0), 0);
}

TEST(a_half_closed_socket_still_receives)
{
	struct pair pair = connected_pair();

	send_text(pair.client, "question");
	assert_int_equal(rshutdown(pair.client, SHUT_WR), 0);
	EXPECT_ERRNO(rwrite(pair.client, "x", 1), EPIPE);
	assert_int_equal(events_of(pair.server, POLLRDHUP, PATIENCE_MS), POLLRDHUP);
	expect_text(pair.server, "question");
	expect_end(pair.server);
	send_text(pair.server, "answer");
	close_socket(pair.server);
	expect_text(pair.client, "answer");
	expect_end(pair.client);
	assert_int_equal(events_of(pair.client, POLLIN, 0), POLLIN | POLLHUP);
}

TEST(a_server_that_closes_at_once_gives_an_empty_stream)
{
	int listener = listening(open_socket()), client = open_socket();

	assert_int_equal(dial(client, address_of(listener)), 0);
	close_socket(accept_from(listener));
	expect_end(client);
	assert_int_equal(events_of(client, 0, PATIENCE_MS), POLLHUP);
	EXPECT_ERRNO(rwrite(client, "x", 1), ECONNRESET);
}

static void say_last_words(struct peer *parent, const void *address)
{
	int fd = open_socket();

	assert_int_equal(dial(fd, *(const struct sockaddr_storage *)address), 0);
	send_text(fd, "last words");
	peer_linger(parent);
}

TEST(a_killed_peer_ends_the_stream_after_its_data)
{
	int listener = listening(open_socket());
	struct sockaddr_storage address = address_of(listener);
	struct peer *peer = peer_start(say_last_words, &address);
	int fd = accept_from(listener);

	expect_text(fd, "last ");
	peer_kill(peer);
	assert_int_equal(events_of(fd, POLLRDHUP, PATIENCE_MS), POLLRDHUP);
	expect_text(fd, "words");
	expect_end(fd);
	EXPECT_ERRNO(rwrite(fd, "x", 1), ECONNRESET);
}

TEST(a_killed_peer_releases_a_blocked_sender)
{
	static char flood[1 << 20];
	int listener = listening(open_socket());
	struct sockaddr_storage address = address_of(listener);
	struct peer *peer = peer_start(say_last_words, &address);
	int fd = accept_from(listener);

	expect_text(fd, "last words");
	assert_true(rsend(fd, flood, sizeof(flood), MSG_DONTWAIT) > 0);
	peer_kill(peer);
	while (rwrite(fd, flood, sizeof(flood)) > 0)
		;
	assert_int_equal(errno, ECONNRESET);
}

static void *read_a_byte(void *fd)
{
	char byte;

	return (void *)(intptr_t)(rread(*(int *)fd, &byte, 1) < 0 ? errno : 0);
}

TEST(closing_releases_a_blocked_thread)
{
	struct pair pair = connected_pair();
	pthread_t thread;
	void *error;

	assert_int_equal(pthread_create(&thread, NULL, read_a_byte, &pair.client), 0);
	sleep_ms(QUIET_MS);
	close_socket(pair.client);
	assert_int_equal(pthread_join(thread, &error), 0);
	assert_int_equal((intptr_t)error, EBADF);
}

static void ignore(int number)
{
	(void)number;
}

TEST(a_signal_interrupts_a_call_unless_its_handler_restarts)
{
	struct pair pair = connected_pair();
	struct sigaction action = { .sa_handler = ignore }, before;
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct itimerspec often = { { 0, 1000000 }, { 0, 1000000 } };
	struct timeval timeout = { 0, 20000 };
	timer_t timer;
	char byte;

	sigaction(SIGUSR1, &action, &before);
	assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
	timer_settime(timer, 0, &often, NULL);
	int interrupted = rread(pair.client, &byte, 1) < 0 ? errno : 0;

	action.sa_flags = SA_RESTART;
	sigaction(SIGUSR1, &action, NULL);
	rsetsockopt(pair.client, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	int timed_out = rread(pair.client, &byte, 1) < 0 ? errno : 0;

	timer_delete(timer);
	sigaction(SIGUSR1, &before, NULL);
	assert_int_equal(interrupted, EINTR);
	assert_int_equal(timed_out, EAGAIN);
}

static int move_descriptor(int from, int to)
{
	assert_int_equal(dup2(from, to), to);
	close(from);
	return to;
}

TEST(select_mixes_rsockets_and_ordinary_descriptors)
{
	struct pair pair = connected_pair();
	struct timeval brief = { 0, 1000 };
	int pipe_fds[2];
	fd_set both, set;

	assert_int_equal(pipe(pipe_fds), 0);
	/* Once closed, a low number could go to a descriptor that the library's thread opens. */
	pipe_fds[0] = move_descriptor(pipe_fds[0], FD_SETSIZE - 1);
	FD_ZERO(&both);
	FD_SET(pipe_fds[0], &both);
	FD_SET(pair.server, &both);
	set = both;
	assert_int_equal(rselect(FD_SETSIZE, &set, NULL, NULL, &brief), 0);

	send_text(pair.client, "x");
	set = both;
	assert_int_equal(rselect(FD_SETSIZE, &set, NULL, NULL, NULL), 1);
	assert_true(FD_ISSET(pair.server, &set) && !FD_ISSET(pipe_fds[0], &set));

	assert_int_equal(write(pipe_fds[1], "x", 1), 1);
	set = both;
	assert_int_equal(rselect(FD_SETSIZE, &set, NULL, NULL, NULL), 2);
	close(pipe_fds[0]);
	close(pipe_fds[1]);
	EXPECT_ERRNO(rselect(FD_SETSIZE, &both, NULL, NULL, NULL), EBADF);
}

TEST(options_are_bounded_inherited_and_then_fixed)
{
	int server = open_socket(), value = 16;

	set_option(server, SOL_SOCKET, SO_RCVBUF, 1);
	set_option(server, SOL_RDMA, RDMA_SQSIZE, 1 << 20);
	set_option(server, IPPROTO_TCP, TCP_NODELAY, 5);
	server = join(open_socket(), server).server;
	assert_int_equal(get_option(server, SOL_SOCKET, SO_RCVBUF), 4096);
	assert_int_equal(get_option(server, SOL_RDMA, RDMA_SQSIZE), 1023);
	assert_int_equal(get_option(server, IPPROTO_TCP, TCP_NODELAY), 1);
	EXPECT_ERRNO(rsetsockopt(server, SOL_RDMA, RDMA_SQSIZE, &value, sizeof(value)), EINVAL);
	EXPECT_ERRNO(rsetsockopt(server, IPPROTO_TCP, TCP_NODELAY, &value, 1), EINVAL);
	EXPECT_ERRNO(rsetsockopt(server, SOL_RDMA, RDMA_ROUTE, &value, sizeof(value)), ENOPROTOOPT);
}
