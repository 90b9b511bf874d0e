/*
 * The Unix sockets that processes have in the fabric's directory, and passing descriptors on them.
 */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include "fabric/process.h"

enum {
	VB_MAX_ENCLOSED = 2
};

struct vb_socket_name {
	vb_pid owner;
	const char *suffix;
};

/* A non-blocking socket with a name of this process's. None, with errno set, on failure. */
struct vb_descriptor vb_unix_listen(int type, const char *suffix);

/* A non-blocking stream to another process's socket, or none. */
struct vb_descriptor vb_unix_connect(struct vb_socket_name to);

/* The user who made the socket, as the kernel knows it; -1 if it is not there. */
uid_t vb_unix_maker(struct vb_socket_name name);

struct vb_unix_message {
	void *bytes;
	size_t size;
	int fds[VB_MAX_ENCLOSED];
	unsigned fd_count;
};

/* `to` is NULL on a stream. Neither this nor the next waits, or is a cancellation point. */
bool vb_unix_send(int fd, const struct vb_socket_name *to, const struct vb_unix_message *message);

/* At the descriptor limit, fewer descriptors come than were sent. The others are -1. */
bool vb_unix_receive(int fd, struct vb_unix_message *message);
