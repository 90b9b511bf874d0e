/* Creating, locking and freeing a socket, and the table that finds it by its descriptor. */
#include "cm/rsocket/socket.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/lifecycle.h"

static const struct vb_rs_options default_options = {
	.sizes = { .send_buffer = 128 * 1024,
		   .receive_buffer = 128 * 1024,
		   .send_depth = 384,
		   .receive_depth = 384,
		   .max_inline = 64 },
	.max_segment = 4096,
};

static struct vb_mutex table_lock = VB_MUTEX(VB_RANK_RSOCKET_TABLE);
static struct vb_rsocket **table;
static int table_size;

static void lock_table(void)
{
	vb_mutex_lock(&table_lock);
}

static void unlock_table(void)
{
	vb_mutex_unlock(&table_lock);
}

/* A child cannot use the queue pairs of its parent, so all it can do with these is close them. */
static void mark_inherited(void)
{
	for (int fd = 0; fd < table_size; fd++)
		if (table[fd])
			table[fd]->inherited = true;
	unlock_table();
}

__attribute__((constructor)) static void register_fork_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_RSOCKETS,
			      &(struct vb_lifecycle_hooks){ .prepare = lock_table,
							    .parent = unlock_table,
							    .child = mark_inherited });
}

static int grow_table(int size)
{
	struct vb_rsocket **grown = reallocarray(table, size, sizeof(void *));

	if (!grown)
		return ENOMEM;
	memset(grown + table_size, 0, (size - table_size) * sizeof(void *));
	table = grown;
	table_size = size;
	return 0;
}

int vb_rs_publish(struct vb_rsocket *socket)
{
	lock_table();
	int error = socket->fd < table_size ? 0 : grow_table(2 * socket->fd + 1);
	if (!error)
		table[socket->fd] = socket;
	unlock_table();
	return error;
}

struct vb_rsocket *vb_rs_find(int fd)
{
	lock_table();
	struct vb_rsocket *socket = fd >= 0 && fd < table_size ? table[fd] : NULL;
	if (socket && socket->inherited)
		socket = NULL;
	if (socket)
		atomic_fetch_add(&socket->references, 1);
	unlock_table();
	return socket;
}

struct vb_rsocket *vb_rs_withdraw(int fd)
{
	lock_table();
	struct vb_rsocket *socket = fd >= 0 && fd < table_size ? table[fd] : NULL;
	if (socket)
		table[fd] = NULL;
	unlock_table();
	return socket;
}

int vb_rs_watch(struct vb_rsocket *socket, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(socket->fd, EPOLL_CTL_ADD, fd, &event) ? errno : 0;
}

struct vb_rsocket *vb_rs_create(int family)
{
	struct vb_rsocket *socket = calloc(1, sizeof(*socket));
	if (!socket)
		return NULL;

	socket->lock = (struct vb_mutex)VB_MUTEX(VB_RANK_RSOCKET);
	atomic_init(&socket->references, 1);
	socket->family = family;
	socket->options = default_options;
	socket->fd = epoll_create1(EPOLL_CLOEXEC);
	if (socket->fd >= 0)
		socket->channel = rdma_create_event_channel();
	if (!socket->channel || fcntl(socket->channel->fd, F_SETFL, O_NONBLOCK)) {
		vb_rs_release(socket);
		return NULL;
	}
	return socket;
}

void vb_rs_release(struct vb_rsocket *socket)
{
	if (atomic_fetch_sub(&socket->references, 1) != 1)
		return;

	int saved = errno;

	vb_rs_free_buffers(socket);
	vb_rs_stream_close(&socket->stream);
	if (socket->id)
		rdma_destroy_id(socket->id);
	if (socket->channel)
		rdma_destroy_event_channel(socket->channel);
	if (socket->fd >= 0)
		close(socket->fd);
	pthread_mutex_destroy(&socket->lock.native);
	free(socket);
	errno = saved;
}

void vb_rs_lock(struct vb_rsocket *socket)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	vb_mutex_lock(&socket->lock);
	socket->cancel_state = cancel_state;
}

void vb_rs_unlock(struct vb_rsocket *socket)
{
	int cancel_state = socket->cancel_state;

	vb_mutex_unlock(&socket->lock);
	pthread_setcancelstate(cancel_state, NULL);
}

void vb_rs_wake(struct vb_rsocket *socket)
{
	for (struct vb_rs_sleeper *sleeper = socket->sleepers; sleeper; sleeper = sleeper->next)
		eventfd_write(sleeper->wake_fd, 1);
}

int vb_rs_fail(int error)
{
	errno = error;
	return -1;
}

struct vb_rsocket *vb_rs_enter(int fd)
{
	struct vb_rsocket *socket = vb_rs_find(fd);

	if (socket)
		vb_rs_lock(socket);
	else
		errno = EBADF;
	return socket;
}

int vb_rs_leave(struct vb_rsocket *socket, int error)
{
	vb_rs_unlock(socket);
	vb_rs_release(socket);
	return error ? vb_rs_fail(error) : 0;
}

int vb_rs_take_error(struct vb_rsocket *socket)
{
	int error = socket->error;

	socket->error = 0;
	return error;
}

VB_EXPORT int rsocket(int domain, int type, int protocol)
{
	if (domain != AF_INET && domain != AF_INET6)
		return vb_rs_fail(EAFNOSUPPORT);
	if ((type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != SOCK_STREAM)
		return vb_rs_fail(ESOCKTNOSUPPORT);
	if (protocol && protocol != IPPROTO_TCP)
		return vb_rs_fail(EPROTONOSUPPORT);

	struct vb_rsocket *socket = vb_rs_create(domain);
	if (!socket)
		return -1;

	int fd = socket->fd;
	socket->nonblocking = type & SOCK_NONBLOCK;
	int error = rdma_create_id(socket->channel, &socket->id, NULL, RDMA_PS_TCP)
			    ? errno
			    : vb_rs_publish(socket);
	if (!error)
		return fd;
	vb_rs_release(socket);
	return vb_rs_fail(error);
}
