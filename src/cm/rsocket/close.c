/* Shutting a socket down, and closing it. */
#include <unistd.h>

#include "cm/rsocket/socket.h"

#define DEFAULT_LINGER (10 * VB_SECOND)

VB_EXPORT int rshutdown(int fd, int how)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return vb_rs_leave(socket, EINVAL);
	if (!vb_rs_was_connected(socket))
		return vb_rs_leave(socket, ENOTCONN);

	socket->shut_read |= how != SHUT_WR;
	socket->shut_write |= how != SHUT_RD;
	vb_rs_progress_fully(socket);
	vb_rs_wake(socket);
	/*
	 * Wait until the end of the stream is sent, as the program may make no later call that
	 * would send it.
	 */
	if (socket->state == VB_RS_ACCEPTING && socket->shut_write)
		vb_rs_wait(socket, VB_RS_FLUSHED,
			   vb_rs_deadline(socket, 0, &socket->options.send_timeout));
	return vb_rs_leave(socket, 0);
}

/* Waits for sent data to arrive, because destroying the QP would drop what is still queued. */
static void linger(struct vb_rsocket *socket)
{
	const struct linger *option = &socket->options.linger;
	uint64_t deadline =
		vb_now() + (option->l_onoff ? option->l_linger * VB_SECOND : DEFAULT_LINGER);

	socket->shut_write = true;
	while (vb_rs_wait(socket, VB_RS_FLUSHED, deadline) == EINTR)
		;
}

VB_EXPORT int rclose(int fd)
{
	struct vb_rsocket *socket = vb_rs_withdraw(fd);
	if (!socket)
		return vb_rs_fail(EBADF);
	if (socket->inherited)
		return close(fd);

	vb_rs_lock(socket);
	if (vb_rs_was_connected(socket))
		linger(socket);
	if (socket->state == VB_RS_CONNECTED)
		rdma_disconnect(socket->id);
	socket->closed = true;
	vb_rs_wake(socket);

	bool listening = socket->state == VB_RS_LISTENING;
	vb_rs_unlock(socket);
	if (listening)
		vb_rs_stop_listening(socket);
	vb_rs_release(socket);
	return 0;
}
