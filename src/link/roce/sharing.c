#include "link/roce/sharing.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "fabric/hosts.h"
#include "fabric/lock.h"
#include "fabric/service.h"
#include "link/roce/socket.h"
#include "memory/region.h"

/* A holder may be stopped, or dead and about to let the port go. */
#define PATIENCE (5 * VB_SECOND)
#define PATIENCE_FOR_PORT (300 * VB_MILLISECOND)

enum {
	ANSWER_WAIT_MS = 50
};

union enclosure {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

static int wire_fd = -1;
static struct vb_watch requests = { .fd = -1 };

/* Whoever connects is a process of this fabric: nobody else can enter its directory. */
static void hand_over(struct vb_watch *watch)
{
	int asker = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	union enclosure enclosure = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS } };
	struct iovec body = { "", 1 };
	const struct msghdr message = { .msg_iov = &body,
					.msg_iovlen = 1,
					.msg_control = &enclosure,
					.msg_controllen = sizeof(enclosure) };

	if (asker < 0)
		return;
	memcpy(enclosure.room + CMSG_LEN(0), &wire_fd, sizeof(wire_fd));
	sendmsg(asker, &message, MSG_NOSIGNAL);
	close(asker);
}

static int ask(vb_pid holder)
{
	struct sockaddr_un address = vb_process_socket(holder, VB_WIRE_FILE_SUFFIX);
	struct pollfd line = { socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
			       POLLIN, 0 };
	union enclosure enclosure = { .room = { 0 } };
	char byte;
	struct iovec body = { &byte, 1 };
	struct msghdr message = { .msg_iov = &body,
				  .msg_iovlen = 1,
				  .msg_control = &enclosure,
				  .msg_controllen = sizeof(enclosure) };
	int fd = -1;

	if (line.fd < 0)
		return -1;
	if (!connect(line.fd, (struct sockaddr *)&address, sizeof(address)) &&
	    poll(&line, 1, ANSWER_WAIT_MS) > 0 &&
	    recvmsg(line.fd, &message, MSG_CMSG_CLOEXEC) > 0 &&
	    enclosure.header.cmsg_type == SCM_RIGHTS)
		memcpy(&fd, enclosure.room + CMSG_LEN(0), sizeof(fd));
	close(line.fd);
	return fd;
}

/* The record of the live process in a slot, if it has a socket. */
static struct vb_wire_record *record_in(uint32_t slot, vb_pid *id)
{
	const struct vb_process *process = &vb_fabric->processes[slot];
	uint32_t wire = atomic_load(&process->wire);

	*id = vb_process_id(process);
	return wire && vb_process_alive(*id) ? &vb_fabric->wires[wire - 1] : NULL;
}

/* Sets `*record` if any process has the socket, and returns it if one of them answers. */
static int ask_holders(uint64_t place, struct vb_wire_record **record)
{
	int fd = -1;
	vb_pid id;

	*record = NULL;
	for (uint32_t slot = atomic_load(&vb_fabric->process_count); fd < 0 && slot--;) {
		struct vb_wire_record *theirs = record_in(slot, &id);

		if (theirs && theirs->place == place) {
			*record = theirs;
			fd = ask(id);
		}
	}
	return fd;
}

static struct vb_wire_record *unused_record(void)
{
	bool used[VB_MAX_WIRES] = { false };
	vb_pid id;

	for (uint32_t slot = atomic_load(&vb_fabric->process_count); slot--;) {
		const struct vb_wire_record *record = record_in(slot, &id);

		if (record)
			used[record - vb_fabric->wires] = true;
	}
	for (int i = 0; i < VB_MAX_WIRES; i++) {
		if (!used[i])
			return &vb_fabric->wires[i];
	}
	return NULL;
}

/* With the fabric's `wire_lock`. */
static int obtain(const struct vb_interface *interface, struct vb_wire_record **record,
		  struct vb_error *error)
{
	uint64_t place = (uint64_t)vb_host_id() << 32 | (interface ? interface->index : 0);
	uint64_t start = vb_now();
	unsigned rounds = 0;
	int fd;

	for (; (fd = ask_holders(place, record)) < 0; vb_back_off(&rounds)) {
		if (*record && vb_now() - start < PATIENCE)
			continue;
		if (*record) {
			vb_fail(error, ETIMEDOUT,
				"the processes that have the UDP socket do not answer; are they "
				"stopped?");
			return -1;
		}
		if (!(*record = unused_record())) {
			vb_fail(error, EUSERS, "the fabric has %d UDP sockets already",
				VB_MAX_WIRES);
			return -1;
		}
		fd = vb_socket_bind(interface, error);
		if (fd >= 0 || error->code != EADDRINUSE || vb_now() - start > PATIENCE_FOR_PORT) {
			(*record)->place = place;
			(*record)->is_shared = false;
			return fd;
		}
	}
	(*record)->is_shared = true;
	return fd;
}

static bool offer(struct vb_error *error)
{
	struct sockaddr_un address = vb_process_socket(vb_self, VB_WIRE_FILE_SUFFIX);

	if (requests.fd >= 0)
		return true;
	requests =
		(struct vb_watch){ socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
				   hand_over };
	if (requests.fd >= 0 && !bind(requests.fd, (struct sockaddr *)&address, sizeof(address)) &&
	    !listen(requests.fd, SOMAXCONN) && !vb_service_watch(&requests))
		return true;
	vb_fail(error, errno, "cannot share the UDP socket: %m");
	vb_sharing_forget();
	return false;
}

/* They may receive our packets, and have to reach our memory for them. */
static void introduce_to_holders(const struct vb_wire_record *record)
{
	vb_pid id;

	for (uint32_t slot = atomic_load(&vb_fabric->process_count); slot--;) {
		if (record_in(slot, &id) == record && id != vb_self)
			vb_memory_introduce(id);
	}
}

int vb_sharing_join(const struct vb_interface *interface, struct vb_wire_record **record,
		    struct vb_error *error)
{
	if (!offer(error))
		return -1;
	vb_lock_wait(&vb_fabric->wire_lock);
	wire_fd = obtain(interface, record, error);
	if (wire_fd >= 0)
		atomic_store(&vb_process_get(vb_self)->wire,
			     (uint32_t)(*record - vb_fabric->wires) + 1);
	vb_lock_release(&vb_fabric->wire_lock);
	if (wire_fd >= 0)
		introduce_to_holders(*record);
	return wire_fd;
}

void vb_sharing_forget(void)
{
	if (requests.fd >= 0)
		close(requests.fd);
	/* Or the child would keep the port after the fabric's last user has gone. */
	if (wire_fd >= 0)
		close(wire_fd);
	requests.fd = wire_fd = -1;
}
