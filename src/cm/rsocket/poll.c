/* Readiness, and the one loop in which every call waits. */
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cm/rsocket/socket.h"

#define SPIN_TIME (10 * VB_MICROSECOND)

enum {
	READABLE = POLLIN | POLLRDNORM,
	WRITABLE = POLLOUT | POLLWRNORM,
	NEVER_BLOCKS = READABLE | POLLRDHUP | WRITABLE | VB_RS_PLACEABLE | VB_RS_FLUSHED,
};

struct watch {
	struct vb_rsocket *socket; /* NULL for an ordinary descriptor */
	int wanted, ready;
	struct vb_rs_sleeper sleeper;
};

struct wait {
	struct watch *watches;
	struct pollfd *fds; /* one for each watch, and then `wake_fd` */
	size_t count;
	bool has_ordinary;
	/* Another thread may take the event that would have woken us. It then signals this. */
	int wake_fd;
};

static int stream_readiness(const struct vb_rsocket *socket)
{
	const struct vb_rs_stream *stream = &socket->stream;
	bool read_ended = stream->received_end || socket->shut_read;
	int ready = read_ended ? READABLE | POLLRDHUP : 0;

	if (vb_rs_stream_unread(stream))
		ready |= READABLE;
	else if (read_ended && socket->shut_write)
		ready |= POLLHUP;
	if (socket->shut_write || (vb_rs_may_post(socket) && vb_rs_stream_can_send(stream)))
		ready |= WRITABLE;
	if (socket->shut_write || (vb_rs_may_post(socket) && vb_rs_stream_can_place(stream)))
		ready |= VB_RS_PLACEABLE;
	if (stream->sent_end && !stream->in_flight)
		ready |= VB_RS_FLUSHED;
	return ready;
}

static int readiness(const struct vb_rsocket *socket)
{
	if (socket->closed)
		return POLLNVAL;
	switch (socket->state) {
	case VB_RS_IDLE:
		return WRITABLE | POLLHUP;
	case VB_RS_LISTENING:
		return socket->listener.first ? READABLE : 0;
	case VB_RS_CONNECTING:
		return 0;
	case VB_RS_ACCEPTING:
	case VB_RS_CONNECTED:
		return stream_readiness(socket);
	default:
		/* Programs stop at POLLHUP, so it comes after the last byte. */
		if (vb_rs_stream_unread(&socket->stream))
			return NEVER_BLOCKS;
		return NEVER_BLOCKS | POLLHUP | (socket->error ? POLLERR : 0);
	}
}

/*
 * Checks whether one socket is ready. If there is a `wake_fd`, any later change to the socket makes
 * either that or the socket's own descriptor readable.
 */
static bool inspect(struct watch *watch, int wake_fd)
{
	struct vb_rsocket *socket = watch->socket;

	vb_rs_lock(socket);
	if (wake_fd >= 0 && socket->stream.cq && vb_rs_stream_arm(&socket->stream))
		vb_rs_wake(socket);

	bool had_cq = socket->stream.cq;
	vb_rs_progress_fully(socket);
	/* A new completion queue is not armed yet, so there has to be another round. */
	if (wake_fd >= 0 && !had_cq && socket->stream.cq)
		eventfd_write(wake_fd, 1);
	watch->ready = readiness(socket) & (watch->wanted | POLLERR | POLLHUP | POLLNVAL);
	if (wake_fd >= 0) {
		watch->sleeper = (struct vb_rs_sleeper){ socket->sleepers, wake_fd };
		socket->sleepers = &watch->sleeper;
	}
	vb_rs_unlock(socket);
	return watch->ready;
}

static void stop_sleeping(void *argument)
{
	struct wait *wait = argument;

	if (wait->wake_fd < 0)
		return;
	for (struct watch *watch = wait->watches; watch < wait->watches + wait->count; watch++) {
		if (!watch->socket)
			continue;
		vb_rs_lock(watch->socket);

		struct vb_rs_sleeper **link = &watch->socket->sleepers;
		while (*link != &watch->sleeper)
			link = &(*link)->next;
		*link = watch->sleeper.next;
		vb_rs_unlock(watch->socket);
	}
	close(wait->wake_fd);
}

static int poll_descriptors(struct wait *wait, const struct timespec *timeout)
{
	int error;

	wait->fds[wait->count] = (struct pollfd){ .fd = wait->wake_fd, .events = POLLIN };
	pthread_cleanup_push(stop_sleeping, wait);
	error = ppoll(wait->fds, wait->count + 1, timeout, NULL) < 0 ? errno : 0;
	pthread_cleanup_pop(1);
	return error;
}

/* Looks at everything once, and if nothing is ready sleeps until `until`, unless that is 0. */
static int run_round(struct wait *wait, uint64_t until, int *ready)
{
	wait->wake_fd = until ? eventfd(0, EFD_CLOEXEC) : -1;
	if (until && wait->wake_fd < 0)
		return errno;
	for (size_t i = 0; i < wait->count; i++)
		if (wait->watches[i].socket)
			*ready += inspect(&wait->watches[i], wait->wake_fd);
	if (!until && !wait->has_ordinary)
		return 0;

	uint64_t now = vb_now();
	struct timespec timeout = vb_timespec(*ready || until < now ? 0 : until - now);
	int error = poll_descriptors(wait, &timeout);

	for (size_t i = 0; i < wait->count && !error; i++) {
		if (!wait->watches[i].socket) {
			wait->watches[i].ready = wait->fds[i].revents;
			*ready += wait->fds[i].revents != 0;
		}
	}
	return *ready ? 0 : error;
}

static int wait_for_any(struct wait *wait, uint64_t deadline, int *ready)
{
	uint64_t spin_until = vb_now() + SPIN_TIME;
	bool should_sleep = false;

	for (*ready = 0;;) {
		int error = run_round(wait, should_sleep ? deadline : 0, ready);
		uint64_t now = vb_now();

		if (error || *ready || now >= deadline)
			return error;
		/*
		 * After a sleep, look once without arming: what woke us is probably what we wait
		 * for, and arming costs more.
		 */
		should_sleep = !should_sleep && now >= spin_until;
	}
}

static uint64_t after(const struct timeval *timeout)
{
	if (timeout->tv_sec > INT32_MAX)
		return VB_NEVER;
	return vb_now() + timeout->tv_sec * VB_SECOND + timeout->tv_usec * VB_MICROSECOND;
}

uint64_t vb_rs_deadline(const struct vb_rsocket *socket, int flags, const struct timeval *timeout)
{
	if (socket->nonblocking || (flags & MSG_DONTWAIT))
		return 0;
	return timeout->tv_sec || timeout->tv_usec ? after(timeout) : VB_NEVER;
}

/*
 * ppoll() never restarts, and does not say which signal came. So a wait restarts only if every
 * installed handler has SA_RESTART.
 */
static bool handlers_restart(void)
{
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;
		bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE ||
				number == SIGILL || number == SIGABRT || number == SIGSYS;

		if (!is_fault && sigaction(number, NULL, &action) == 0 &&
		    action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
		    !(action.sa_flags & SA_RESTART))
			return false;
	}
	return true;
}

static void release_socket(void *socket)
{
	vb_rs_release(socket);
}

static int wait_for_socket(struct vb_rsocket *socket, int events, uint64_t deadline)
{
	struct watch watch = { .socket = socket, .wanted = events };
	struct pollfd fds[2] = { { .fd = socket->fd, .events = POLLIN } };
	struct wait wait = { .watches = &watch, .fds = fds, .count = 1 };
	int error, ready;

	do
		error = wait_for_any(&wait, deadline, &ready);
	while (error == EINTR && handlers_restart());
	return error || ready ? error : EAGAIN;
}

int vb_rs_wait(struct vb_rsocket *socket, int events, uint64_t deadline)
{
	int error;

	vb_rs_unlock(socket);
	/* A cancelled caller never gets to drop its reference. */
	pthread_cleanup_push(release_socket, socket);
	error = wait_for_socket(socket, events, deadline);
	pthread_cleanup_pop(0);
	vb_rs_lock(socket);
	return socket->closed ? EBADF : error;
}

static void free_wait(void *argument)
{
	struct wait *wait = argument;

	for (size_t i = 0; i < wait->count; i++)
		if (wait->watches[i].socket)
			vb_rs_release(wait->watches[i].socket);
	free(wait->watches);
}

static int watch_all(struct wait *wait, struct pollfd *fds, size_t count, uint64_t deadline)
{
	int ready;

	for (size_t i = 0; i < count; i++) {
		struct vb_rsocket *socket = vb_rs_find(fds[i].fd);

		wait->watches[wait->count++] =
			(struct watch){ .socket = socket, .wanted = (uint16_t)fds[i].events };
		wait->fds[i] = (struct pollfd){ .fd = fds[i].fd,
						.events = socket ? POLLIN : fds[i].events };
		wait->has_ordinary |= !socket;
	}

	int error = wait_for_any(wait, deadline, &ready);
	for (size_t i = 0; i < count; i++)
		fds[i].revents = (short)wait->watches[i].ready;
	return error ? vb_rs_fail(error) : ready;
}

static int poll_until(struct pollfd *fds, size_t count, uint64_t deadline)
{
	struct wait wait = { .watches = calloc(count + 1, sizeof(struct watch) + sizeof(*fds)) };
	int ready;

	if (!wait.watches)
		return -1;
	wait.fds = (struct pollfd *)(wait.watches + count);
	pthread_cleanup_push(free_wait, &wait);
	ready = watch_all(&wait, fds, count, deadline);
	pthread_cleanup_pop(1);
	return ready;
}

VB_EXPORT int rpoll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (count > INT32_MAX)
		return vb_rs_fail(EINVAL);
	return poll_until(fds, count, timeout < 0 ? VB_NEVER : vb_now() + timeout * VB_MILLISECOND);
}

/* For each of select()'s three sets: what it asks for, and what puts a descriptor in it. */
static const struct {
	short asked, reported;
} select_events[] = {
	{ POLLIN, POLLIN | POLLHUP | POLLERR },
	{ POLLOUT, POLLOUT | POLLERR },
	{ POLLPRI, POLLPRI },
};

static int fill_sets(fd_set *sets[], const struct pollfd *fds, size_t count)
{
	int total = 0;

	for (size_t i = 0; i < count; i++)
		if (fds[i].revents & POLLNVAL)
			return vb_rs_fail(EBADF);
	for (size_t i = 0; i < count; i++) {
		for (size_t set = 0; set < VB_COUNT(select_events); set++) {
			if (!sets[set] || !FD_ISSET(fds[i].fd, sets[set]))
				continue;
			if (fds[i].revents & select_events[set].reported)
				total++;
			else
				FD_CLR(fds[i].fd, sets[set]);
		}
	}
	return total;
}

VB_EXPORT int rselect(int limit, fd_set *reads, fd_set *writes, fd_set *exceptions,
		      struct timeval *timeout)
{
	fd_set *sets[] = { reads, writes, exceptions };
	struct pollfd fds[FD_SETSIZE];
	size_t count = 0;

	if (limit < 0 || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
		return vb_rs_fail(EINVAL);
	for (int fd = 0; fd < VB_MIN(limit, FD_SETSIZE); fd++) {
		fds[count] = (struct pollfd){ .fd = fd };
		for (size_t set = 0; set < VB_COUNT(sets); set++)
			if (sets[set] && FD_ISSET(fd, sets[set]))
				fds[count].events |= select_events[set].asked;
		count += fds[count].events != 0;
	}
	if (poll_until(fds, count, timeout ? after(timeout) : VB_NEVER) < 0)
		return -1;
	return fill_sets(sets, fds, count);
}

/* Newer libraries have these, so a program that is linked to them has to load. */
VB_EXPORT int repoll_create(int size);
VB_EXPORT int repoll_ctl(int set, int operation, int fd, struct epoll_event *event);
VB_EXPORT int repoll_wait(int set, struct epoll_event *events, int count, int timeout);

int repoll_create(VB_UNUSED int size)
{
	return vb_rs_fail(ENOSYS);
}

int repoll_ctl(VB_UNUSED int set, VB_UNUSED int operation, VB_UNUSED int fd,
	       VB_UNUSED struct epoll_event *event)
{
	return vb_rs_fail(ENOSYS);
}

int repoll_wait(VB_UNUSED int set, VB_UNUSED struct epoll_event *events, VB_UNUSED int count,
		VB_UNUSED int timeout)
{
	return vb_rs_fail(ENOSYS);
}
