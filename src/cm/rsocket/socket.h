/* An rsocket. Functions that return int give 0 or an errno value, and expect the socket locked. */
#pragma once

#include <pthread.h>
#include <rdma/rsocket.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/mutex.h"
#include "cm/rsocket/stream.h"
#include "verbs/host_hooks.h"

enum {
	VB_RS_RESOLVE_TIMEOUT_MS = 2000
};

enum vb_rs_state {
	VB_RS_IDLE,
	VB_RS_LISTENING,
	VB_RS_CONNECTING,
	VB_RS_ACCEPTING, /* connected for the user, but the peer cannot receive yet */
	VB_RS_CONNECTED,
	VB_RS_ENDED,  /* what was received can still be read */
	VB_RS_FAILED, /* it never connected */
};

/* An accepted socket inherits these. */
struct vb_rs_options {
	struct vb_rs_sizes sizes;
	int max_mappings, reuse_address, only_ipv6, keep_alive, no_delay, inline_urgent,
		max_segment;
	struct linger linger;
	struct timeval send_timeout, receive_timeout;
};

struct vb_rs_listener {
	pthread_t thread;
	struct vb_descriptor stop;
	int backlog, count;
	struct vb_rsocket *first, *last;
};

/* A buffer that riomap() registered. */
struct vb_rs_buffer {
	struct vb_rs_buffer *next;
	struct ibv_mr *mr; /* NULL once unmapped, until the peer has been told */
	uint64_t offset;
	int slot; /* in the peer's table; -1 if it is only local */
	bool announced;
};

/* A thread that sleeps on a socket. */
struct vb_rs_sleeper {
	struct vb_rs_sleeper *next;
	int wake_fd;
};

struct vb_rsocket {
	/* An epoll set of the two channels, so it is readable when there is something to handle. */
	int fd;
	int family;
	bool inherited; /* through fork() */
	atomic_int references;

	struct vb_mutex lock;
	int cancel_state; /* of the thread that holds the lock */
	enum vb_rs_state state;
	int error; /* SO_ERROR */
	bool nonblocking, shut_read, shut_write, closed;
	bool connect_unreported; /* the next rconnect() gives the outcome of the last */
	struct vb_rs_options options;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct vb_rs_stream stream;
	struct vb_rs_listener listener;
	struct vb_rsocket *next_accepted;
	struct vb_rs_buffer *buffers;
	bool buffers_unannounced; /* holds data back, which must not overtake a mapping */
	struct vb_rs_sleeper *sleepers;
};

/* socket.c. A new socket has one reference and no id. NULL comes with errno. */
struct vb_rsocket *vb_rs_create(int family);
int vb_rs_publish(struct vb_rsocket *socket);
struct vb_rsocket *vb_rs_find(int fd);
/* Takes the socket out of the table. The caller gets the table's reference. */
struct vb_rsocket *vb_rs_withdraw(int fd);
void vb_rs_release(struct vb_rsocket *socket);
void vb_rs_lock(struct vb_rsocket *socket);
void vb_rs_unlock(struct vb_rsocket *socket);
/* Wakes each thread that sleeps on the socket. */
void vb_rs_wake(struct vb_rsocket *socket);
int vb_rs_watch(struct vb_rsocket *socket, int fd);
/* Finds and locks. */
struct vb_rsocket *vb_rs_enter(int fd);
/* Undoes vb_rs_enter(). Returns 0, or -1 with errno set to `error`. */
int vb_rs_leave(struct vb_rsocket *socket, int error);
int vb_rs_fail(int error);
int vb_rs_take_error(struct vb_rsocket *socket);

/* state.c */
int vb_rs_accept(struct vb_rsocket *socket, const struct rdma_conn_param *request);
/* Ends the connection, or the attempt at one. `error` becomes SO_ERROR. */
void vb_rs_end(struct vb_rsocket *socket, int error);
/* Handles completions. */
void vb_rs_progress(struct vb_rsocket *socket);
/* Handles the connection manager's events too, which costs a system call. */
void vb_rs_progress_fully(struct vb_rsocket *socket);

/* connection.c */
int vb_rs_copy_address(const struct sockaddr *from, int family, struct sockaddr *to,
		       socklen_t *length);

/* listener.c. The socket is not locked. */
void vb_rs_stop_listening(struct vb_rsocket *socket);

/* poll.c */
enum {
	/* Conditions to wait for, in bits that poll() leaves unused. */
	VB_RS_PLACEABLE = 1 << 16,
	VB_RS_FLUSHED = 1 << 17,
};
/* When a call with these MSG_ flags gives up: 0 if it must not block. */
uint64_t vb_rs_deadline(const struct vb_rsocket *socket, int flags, const struct timeval *timeout);
/* Unlocks the socket while it waits for one of `events`. EAGAIN at the deadline. */
int vb_rs_wait(struct vb_rsocket *socket, int events, uint64_t deadline);

/* buffers.c */
void vb_rs_announce_buffers(struct vb_rsocket *socket);
void vb_rs_free_buffers(struct vb_rsocket *socket);

/* transfer.c. Why nothing can ever be sent, or 0. */
int vb_rs_send_error(struct vb_rsocket *socket);

static inline bool vb_rs_was_connected(const struct vb_rsocket *socket)
{
	return socket->state >= VB_RS_ACCEPTING && socket->state <= VB_RS_ENDED;
}

static inline bool vb_rs_may_post(const struct vb_rsocket *socket)
{
	return socket->state == VB_RS_CONNECTED && !socket->buffers_unannounced;
}
