#include "link/management.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "fabric/hosts.h"
#include "fabric/mailbox.h"
#include "fabric/service.h"

struct letter {
	struct vb_cm_peer sender;
	struct vb_mad mad;
};

/* A letter for a mailbox that was full. Later ones wait behind it, to keep their order. */
struct unsent {
	struct vb_list node;
	vb_pid receiver;
	struct letter letter;
};

static void send_backlog(struct vb_timer *timer);

static struct vb_mailbox inbox = { .fd = -1 };
static vb_cm_receiver *receive;

static pthread_mutex_t backlog_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vb_list backlog = VB_LIST_INIT(backlog);
static uint32_t backlog_counts[VB_MAX_PROCESSES];
static struct vb_timer backlog_timer = { .fire = send_backlog };

static void read_letters(struct vb_watch *watch)
{
	struct letter letters[16];
	ssize_t size = read(watch->fd, letters, sizeof(letters));

	for (ssize_t i = 0; i < size / (ssize_t)sizeof(letters[0]); i++)
		receive(&letters[i].sender, &letters[i].mad);
}

int vb_management_attach(const uint8_t gid[16], vb_cm_receiver *receiver)
{
	static struct vb_watch watch = { .ready = read_letters };
	struct vb_error error;

	if (!vb_process_join(&error))
		return error.code;

	int err = vb_mailbox_open_at(&inbox, vb_mailbox_address(vb_self, VB_MAILBOX_CM));

	if (err)
		return err;
	receive = receiver;
	watch.fd = inbox.fd;
	err = vb_service_watch(&watch);
	if (err) {
		vb_mailbox_close(&inbox);
		inbox.fd = -1;
		return err;
	}
	vb_host_announce(gid);
	return 0;
}

static struct vb_cm_peer host_of(vb_pid id)
{
	const struct vb_process *process = vb_process_get(id);
	struct vb_cm_peer peer = { .host = atomic_load(&process->host) };

	memcpy(peer.gid, process->addresses[0], sizeof(peer.gid));
	return peer;
}

/* The first of this host's addresses in the family of `like`, or that family's loopback. */
static void own_address(const uint8_t like[16], uint8_t address[16])
{
	const struct vb_process *self = vb_process_get(vb_self);

	memcpy(address, &in6addr_loopback, sizeof(in6addr_loopback));
	for (int i = VB_HOST_ADDRESSES; i--;) {
		if (vb_gid_is_ipv4(self->addresses[i]) == vb_gid_is_ipv4(like) &&
		    !vb_gid_is_wildcard(self->addresses[i]))
			memcpy(address, self->addresses[i], sizeof(self->addresses[i]));
	}
}

bool vb_management_locate(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16])
{
	bool is_group = vb_gid_is_multicast(address);

	if (!is_group && vb_host_has_address(address)) {
		*peer = host_of(vb_self);
		memcpy(source, address, sizeof(peer->gid));
		return true;
	}

	vb_pid holder = is_group ? vb_self : vb_host_find_neighbour(address);

	if (holder) {
		*peer = host_of(holder);
		own_address(address, source);
	}
	return holder;
}

/* False if it is worth trying again. */
static bool post(vb_pid receiver, const struct letter *letter)
{
	return !vb_process_alive(receiver) ||
	       vb_mailbox_post(vb_mailbox_address(receiver, VB_MAILBOX_CM), letter,
			       sizeof(*letter));
}

static void send_backlog(struct vb_timer *timer)
{
	bool full[VB_MAX_PROCESSES] = { false };
	bool progressed = false;

	pthread_mutex_lock(&backlog_mutex);
	vb_list_for_each(node, &backlog) {
		struct unsent *unsent = vb_container_of(node, struct unsent, node);
		uint32_t slot = VB_PID_SLOT(unsent->receiver);

		full[slot] = full[slot] || !post(unsent->receiver, &unsent->letter);
		if (full[slot])
			continue;
		progressed = true;
		backlog_counts[slot]--;
		vb_list_remove(node);
		free(unsent);
	}
	if (!vb_list_empty(&backlog))
		vb_timer_arm(timer, vb_now() + (progressed ? 1 : 20) * VB_MILLISECOND);
	pthread_mutex_unlock(&backlog_mutex);
}

static void deliver(vb_pid receiver, const struct letter *letter)
{
	uint32_t *waiting = &backlog_counts[VB_PID_SLOT(receiver)];

	pthread_mutex_lock(&backlog_mutex);
	if (*waiting || !post(receiver, letter)) {
		/* Without memory the letter is lost, as on a wire, and the protocol repeats it. */
		struct unsent *unsent = malloc(sizeof(*unsent));

		if (unsent) {
			*unsent = (struct unsent){ .receiver = receiver, .letter = *letter };
			vb_list_append(&backlog, &unsent->node);
			++*waiting;
			vb_timer_arm(&backlog_timer, vb_now() + VB_MILLISECOND);
		}
	}
	pthread_mutex_unlock(&backlog_mutex);
}

void vb_management_send(struct vb_cm_peer *peer, const struct vb_mad *mad)
{
	struct letter letter = { host_of(vb_self), *mad };
	struct vb_port_name source, destination;

	letter.sender.process = vb_self;
	if (vb_mad_is_request(mad) && !peer->process &&
	    vb_mad_read_ends(mad, &source, &destination))
		peer->process = vb_port_find_listener(peer->host, &destination);
	deliver(peer->process ? peer->process : vb_self, &letter);
}

static void lock_backlog(void)
{
	pthread_mutex_lock(&backlog_mutex);
}

static void unlock_backlog(void)
{
	pthread_mutex_unlock(&backlog_mutex);
}

static void forget_parent(void)
{
	for (struct vb_list *node; (node = vb_list_take(&backlog));) {
		backlog_counts[VB_PID_SLOT(vb_container_of(node, struct unsent, node)->receiver)] =
			0;
		free(vb_container_of(node, struct unsent, node));
	}
	if (inbox.fd >= 0)
		close(inbox.fd);
	inbox.fd = -1;
	unlock_backlog();
}

__attribute__((constructor)) static void handle_forks(void)
{
	vb_fork_register(VB_FORK_MANAGEMENT,
			 &(struct vb_fork_hooks){ lock_backlog, unlock_backlog, forget_parent });
}
