/* Passes the host's UDP socket between the processes of a fabric. */
#include "link/roce/sharing.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "fabric/cluster.h"
#include "fabric/hosts.h"
#include "fabric/lock.h"
#include "fabric/service.h"
#include "fabric/sockets.h"
#include "link/roce/socket.h"
#include "memory/region.h"

/* A holder may be stopped, or dead and about to let the port go. */
#define PATIENCE (5 * VB_SECOND)
#define PATIENCE_FOR_PORT (300 * VB_MILLISECOND)

enum {
	ANSWER_WAIT_MS = 50
};

static void hand_over(struct vb_watch *watch);

static struct vb_descriptor udp_socket;
static struct vb_watch requests = { .ready = hand_over };

static void answer(void *argument VB_UNUSED)
{
	int asker = accept4(vb_descriptor_number(requests.descriptor), NULL, NULL,
			    SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (asker < 0)
		return;
	/* This is set after the socket is, by the thread that joins. */
	if (atomic_load(&vb_process_get(vb_self)->wire))
		vb_unix_send(asker, NULL,
			     &(struct vb_unix_message){
				     "", 1, { vb_descriptor_number(udp_socket) }, 1 });
	close(asker);
}

/* Whoever connects is a process of this fabric: nobody else can enter its directory. */
static void hand_over(struct vb_watch *watch VB_UNUSED)
{
	errno = 0;
	answer(NULL);
	if (errno == EMFILE)
		vb_run_aside(answer, NULL);
}

static int ask(vb_pid holder)
{
	struct vb_descriptor line =
		vb_unix_connect((struct vb_socket_name){ holder, VB_WIRE_FILE_SUFFIX });
	struct pollfd readable = { vb_descriptor_number(line), POLLIN, 0 };
	char byte;
	struct vb_unix_message message = { .bytes = &byte, .size = 1 };
	bool answered = readable.fd >= 0 && poll(&readable, 1, ANSWER_WAIT_MS) > 0 &&
			vb_unix_receive(readable.fd, &message);

	vb_descriptor_close(&line);
	return answered ? message.fds[0] : -1;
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

/* The same for the same interfaces in any order. */
static uint32_t name_of_set(const struct vb_interfaces *interfaces)
{
	uint32_t name = 0;

	for (unsigned i = 0; interfaces && i < interfaces->count; i++)
		name += (uint32_t)vb_mix(interfaces->list[i].index);
	return name;
}

/* With the fabric's `wire_lock`. */
static int obtain(const struct vb_interfaces *interfaces, struct vb_wire_record **record,
		  struct vb_error *error)
{
	uint64_t place =
		(uint64_t)(vb_in_cluster() ? 0 : vb_host_id()) << 32 | name_of_set(interfaces);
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
		fd = vb_socket_bind(interfaces, error);
		if (fd >= 0 || error->code != EADDRINUSE || vb_now() - start > PATIENCE_FOR_PORT) {
			(*record)->place = place;
			(*record)->is_shared = false;
			(*record)->handed_to = 0;
			return fd;
		}
	}
	if (!vb_fabric_reserve(&vb_fabric->parcels[*record - vb_fabric->wires],
			       sizeof(struct vb_wire_parcel))) {
		close(fd);
		vb_fail(error, ENOMEM,
			"the fabric's file system has no room to share the UDP socket");
		return -1;
	}
	(*record)->is_shared = true;
	return fd;
}

static bool offer(struct vb_error *error)
{
	if (vb_descriptor_is_set(requests.descriptor))
		return true;
	requests.descriptor = vb_unix_listen(SOCK_STREAM, VB_WIRE_FILE_SUFFIX);
	if (vb_descriptor_is_set(requests.descriptor) && !vb_service_watch(&requests))
		return true;
	vb_fail(error, errno, "cannot share the UDP socket: %m");
	vb_sharing_forget();
	return false;
}

static bool lock_sockets(struct vb_error *error)
{
	uint64_t deadline = vb_now() + 4 * PATIENCE;

	for (unsigned rounds = 0; vb_lock_try(&vb_fabric->wire_lock) == VB_LOCK_BUSY;
	     vb_back_off(&rounds)) {
		if (vb_now() > deadline)
			return vb_fail(error, ETIMEDOUT,
				       "another process is getting the UDP socket, and does not "
				       "finish; is it stopped?");
	}
	return true;
}

/* They have to reach our memory for datagrams, and to stand in for us while we are stopped. */
static void introduce_to_holders(const struct vb_wire_record *record)
{
	vb_pid id;

	for (uint32_t slot = atomic_load(&vb_fabric->process_count); slot--;) {
		if (record_in(slot, &id) == record && id != vb_self)
			vb_memory_introduce(id);
	}
}

struct vb_descriptor vb_sharing_join(const struct vb_interfaces *interfaces,
				     struct vb_wire_record **record, struct vb_error *error)
{
	if (!offer(error) || !lock_sockets(error))
		return udp_socket;

	int fd = obtain(interfaces, record, error);

	udp_socket = vb_descriptor_keep(fd);
	if (vb_descriptor_is_set(udp_socket))
		atomic_store(&vb_process_get(vb_self)->wire,
			     (uint32_t)(*record - vb_fabric->wires) + 1);
	else if (fd >= 0)
		vb_fail(error, errno, "cannot keep the UDP socket: %m");
	vb_lock_release(&vb_fabric->wire_lock);
	if (vb_descriptor_is_set(udp_socket))
		introduce_to_holders(*record);
	return udp_socket;
}

void vb_sharing_forget(void)
{
	vb_descriptor_close(&requests.descriptor);
	vb_descriptor_close(&udp_socket);
}
