/* Sends the connection manager's messages by mailbox or as packets, and finds their addressees. */
#include "link/management.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "base/ordering.h"
#include "fabric/cluster.h"
#include "fabric/hosts.h"
#include "fabric/mailbox.h"
#include "fabric/service.h"
#include "link/late_messages.h"
#include "link/message_faults.h"
#include "link/roce/wire.h"
#include "transport/postponed.h"

/* A message for a mailbox that was full. Later ones wait behind it, to keep their order. */
struct unsent {
	struct vb_list node;
	vb_pid receiver;
	struct vb_cm_message message;
};

static void send_backlog(struct vb_timer *timer);
static void read_messages(struct vb_watch *watch);

static struct vb_watch inbox = { .ready = read_messages };
static vb_cm_receiver *receive;

static struct vb_mutex backlog_mutex = VB_MUTEX(VB_RANK_CM_BACKLOG);
static struct vb_list backlog = VB_LIST_INIT(backlog);
static uint32_t backlog_counts[VB_MAX_PROCESSES];
static struct vb_timer backlog_timer = { .fire = send_backlog };

const struct vb_port_record *vb_management_port(const struct vb_cm_peer *peer)
{
	return vb_port_record(vb_process_get(vb_self)->ports[peer->port]);
}

struct vb_way vb_management_way(const struct vb_cm_peer *peer)
{
	return vb_route_find(vb_management_port(peer),
			     (struct vb_route_target){ .gid = peer->gid,
						       .node = peer->host,
						       .process = peer->process });
}

bool vb_management_hears_of_death(const struct vb_cm_peer *peer, uint64_t since)
{
	return !vb_management_way(peer).back.is_cut &&
	       !vb_node_lost_power_after(vb_cluster_node_at(peer->gid), since);
}

void vb_management_use_source(struct vb_cm_peer *peer, const uint8_t source[16])
{
	int port = vb_host_port_with(vb_self, source);

	if (port < 0)
		return;
	if (vb_gid_index(vb_management_port(peer), source) < 0)
		peer->port = (uint8_t)port;
	/* The main GID is first in every record. Where any other is depends on the profile. */
	if (peer->sgid_index)
		peer->sgid_index = (uint8_t)vb_gid_index(vb_management_port(peer), source);
}

static void read_messages(struct vb_watch *watch)
{
	struct vb_cm_message messages[16];
	ssize_t size = read(vb_descriptor_number(watch->descriptor), messages, sizeof(messages));

	for (ssize_t i = 0; i < size / (ssize_t)sizeof(messages[0]); i++) {
		struct vb_cm_peer *sender = &messages[i].sender;

		vb_management_use_source(sender, messages[i].destination);

		const struct vb_way way = vb_management_way(sender);

		if (way.back.is_cut)
			continue;
		sender->is_on_other_link = sender->process && way.by_wire &&
					   !atomic_load(&vb_process_get(sender->process)->wire);
		vb_late_messages_pass_on(receive, &messages[i]);
	}
}

int vb_management_attach(const uint32_t ports[VB_PROCESS_PORTS], vb_cm_receiver *receiver)
{
	receive = receiver;

	int err = vb_mailbox_watch(&inbox, vb_mailbox_address(vb_self, VB_MAILBOX_CM));

	if (err)
		return err;
	vb_host_announce(ports);
	/* No message comes before the announcement, which ThreadSanitizer cannot see. */
	vb_note_sending(&inbox);
	return 0;
}

bool vb_management_is_attached(void)
{
	return vb_descriptor_is_set(inbox.descriptor);
}

/* A process's port as others address it: by its first GID. */
static struct vb_cm_peer peer_at(vb_pid id, int port)
{
	const struct vb_process *process = vb_process_get(id);
	struct vb_cm_peer peer = { .host = atomic_load(&process->host) };

	memcpy(peer.gid, vb_port_address(vb_port_record(process->ports[port])), sizeof(peer.gid));
	return peer;
}

/* An address of the node that no port has, such as the loopback one, leads to its first port. */
static struct vb_cm_peer peer_with(vb_pid id, const uint8_t address[16])
{
	int port = vb_host_port_with(id, address);

	return peer_at(id, port < 0 ? 0 : port);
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

static bool is_link_local(const uint8_t address[16])
{
	return address[0] == 0xfe && address[1] >> 6 == 2;
}

/* How many bytes a GID of ours shares with an address, or -1 if it cannot reach that kind. */
static int closeness(const union ibv_gid *ours, const uint8_t address[16])
{
	int shared = 0;

	if (vb_gid_is_wildcard(ours->raw) || vb_gid_is_ipv4(ours->raw) != vb_gid_is_ipv4(address) ||
	    is_link_local(ours->raw) != is_link_local(address))
		return -1;
	while (shared < (int)sizeof(ours->raw) && ours->raw[shared] == address[shared])
		shared++;
	return shared;
}

/* Picks the port and the GID that are closest to an address. The first wins a tie. */
static bool choose_source(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16])
{
	const uint32_t *ports = vb_process_get(vb_self)->ports;
	int longest = -1;

	for (int port = 0; port < VB_PROCESS_PORTS && ports[port]; port++) {
		const struct vb_gid_table *table = vb_gids_of(vb_port_record(ports[port]));
		const union ibv_gid *gids = table->gids;

		for (int i = 0; i < VB_GID_TABLE_SIZE; i++) {
			int shared = closeness(&gids[i], address);

			if (shared <= longest || table->types[i] == IBV_GID_TYPE_ROCE_V1)
				continue;
			longest = shared;
			peer->port = (uint8_t)port;
			peer->sgid_index = (uint8_t)i;
			memcpy(source, gids[i].raw, sizeof(gids[i].raw));
		}
	}
	return longest >= 0;
}

static bool locate_outside(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16])
{
	uint8_t routed_from[16];

	*peer = (struct vb_cm_peer){ 0 };
	memcpy(peer->gid, address, sizeof(peer->gid));
	return vb_wire_is_open() && vb_socket_find_source(&vb_wire_socket, address, routed_from) &&
	       (choose_source(routed_from, peer, source) || choose_source(address, peer, source));
}

bool vb_management_locate(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16])
{
	bool is_group = vb_gid_is_multicast(address);

	if (!is_group && vb_host_has_address(address)) {
		*peer = peer_with(vb_self, address);
		vb_management_use_source(peer, address);
		memcpy(source, address, sizeof(peer->gid));
		return true;
	}

	/* A cluster's node is there whether or not a program runs on it. */
	*peer = (struct vb_cm_peer){ .host = vb_cluster_node_at(address) };
	memcpy(peer->gid, address, sizeof(peer->gid));
	if (peer->host)
		return choose_source(address, peer, source);

	vb_pid holder = is_group ? vb_self : vb_host_find_neighbour(address);

	if (!holder)
		return locate_outside(address, peer, source);
	*peer = peer_with(holder, address);
	if (!is_group || !choose_source(address, peer, source))
		own_address(address, source);
	vb_management_use_source(peer, source);
	return true;
}

/* False if it is worth trying again. */
static bool post(vb_pid receiver, const struct vb_cm_message *message)
{
	return !vb_process_alive(receiver) ||
	       vb_mailbox_post(vb_mailbox_address(receiver, VB_MAILBOX_CM), message,
			       sizeof(*message));
}

static void send_backlog(struct vb_timer *timer)
{
	bool full[VB_MAX_PROCESSES] = { false };
	bool progressed = false;

	vb_mutex_lock(&backlog_mutex);
	vb_list_for_each(node, &backlog) {
		struct unsent *unsent = vb_container_of(node, struct unsent, node);
		uint32_t slot = VB_PID_SLOT(unsent->receiver);

		full[slot] = full[slot] || !post(unsent->receiver, &unsent->message);
		if (full[slot])
			continue;
		progressed = true;
		backlog_counts[slot]--;
		vb_list_remove(node);
		free(unsent);
	}
	if (!vb_list_empty(&backlog))
		vb_timer_arm(timer, vb_now() + (progressed ? 1 : 20) * VB_MILLISECOND);
	vb_mutex_unlock(&backlog_mutex);
}

static void deliver(vb_pid receiver, const struct vb_cm_message *message)
{
	uint32_t *waiting = &backlog_counts[VB_PID_SLOT(receiver)];

	vb_mutex_lock(&backlog_mutex);
	if (*waiting || !post(receiver, message)) {
		/* Without memory the message is lost, as on a wire, and the protocol repeats it. */
		struct unsent *unsent = malloc(sizeof(*unsent));

		if (unsent) {
			*unsent = (struct unsent){ .receiver = receiver, .message = *message };
			vb_list_append(&backlog, &unsent->node);
			++*waiting;
			vb_timer_arm(&backlog_timer, vb_now() + VB_MILLISECOND);
		}
	}
	vb_mutex_unlock(&backlog_mutex);
}

static void send_as_packet(const struct vb_cm_peer *peer, const struct vb_mad *mad)
{
	static _Atomic uint32_t next_psn;
	struct vb_outbox *outbox = vb_sender_open_outbox();
	const struct vb_packet packet = {
		.service = IBV_QPT_UD,
		.kind = IBV_WR_SEND,
		.first = true,
		.last = true,
		.qpn = VB_MANAGEMENT_QPN,
		.psn = vb_psn_add(next_psn++, 0),
		.qkey = VB_MANAGEMENT_QKEY,
		.source_qpn = VB_MANAGEMENT_QPN,
		.length = sizeof(*mad),
		.payload = mad->bytes,
	};
	struct vb_route route = { 0 };

	memcpy(route.source, &vb_gids_of(vb_management_port(peer))->gids[peer->sgid_index],
	       sizeof(route.source));
	memcpy(route.destination, peer->gid, sizeof(route.destination));
	vb_outbox_add(outbox, &route, &packet);
	vb_sender_close_outbox(0, VB_NEVER);
	/*
	 * A rejection is not repeated, and its sender often ends at once. If its own service thread
	 * were receiving the packet for the host just then, it would be lost.
	 */
	if (peer->process && vb_mad_get(mad, VB_MAD_KIND) == VB_MAD_REJ)
		vb_wire_drain_surely();
}

/* The process that chose a communication id, if it uses the connection manager; or 0. */
static vb_pid chooser_of(uint64_t id)
{
	uint32_t slot = (uint32_t)(id >> VB_CM_ID_SERIAL_BITS);

	if (slot >= atomic_load(&vb_fabric->process_count) ||
	    !atomic_load(&vb_fabric->processes[slot].host))
		return 0;
	return vb_process_id(&vb_fabric->processes[slot]);
}

/* Whether a process can take what came to our socket for a node. */
static bool serves(vb_pid id, uint32_t node)
{
	return id && vb_process_alive(id) && atomic_load(&vb_process_get(id)->host) == node &&
	       vb_process_get(id)->wire == vb_process_get(vb_self)->wire;
}

static vb_pid addressee_of(const struct vb_mad *mad, uint32_t node)
{
	bool is_resolution = vb_mad_get(mad, VB_MAD_KIND) == VB_MAD_SIDR_REP;
	struct vb_port_name source, destination;

	if (!vb_mad_is_request(mad))
		return chooser_of(
			vb_mad_get(mad, is_resolution ? VB_CM_SENDER_ID : VB_CM_RECEIVER_ID));
	if (!vb_mad_read_ends(mad, &source, &destination))
		return 0;
	return vb_port_find_listener(node, &destination);
}

bool vb_management_arrive(const struct vb_route *route, const struct vb_packet *packet)
{
	const struct vb_wire_record *wire = &vb_fabric->wires[vb_process_get(vb_self)->wire - 1];
	uint32_t cluster_node = vb_cluster_node_at(route->destination);
	uint32_t node = cluster_node ? cluster_node : (uint32_t)(wire->place >> 32);
	const struct vb_port_record *port =
		cluster_node ? NULL : vb_port_with_gid(node, route->destination);
	int sgid_index = cluster_node ? 0 : port ? vb_gid_index(port, route->destination) : -1;
	struct vb_cm_message message = { .sender.sgid_index = (uint8_t)sgid_index };
	const struct vb_mad *mad = &message.mad;

	if (packet->length != sizeof(*mad) || sgid_index < 0)
		return false;
	memcpy(&message.mad, packet->payload, sizeof(*mad));
	memcpy(message.destination, route->destination, sizeof(message.destination));
	memcpy(message.sender.gid, route->source, sizeof(message.sender.gid));

	uint64_t kind = vb_mad_get(mad, VB_MAD_KIND);

	if (vb_mad_get(mad, VB_MAD_METHOD) != VB_MAD_CM_SEND || kind < VB_MAD_REQ ||
	    kind > VB_MAD_SIDR_REP)
		return false;
	/* From this very machine: knowing the sender's process lets us see it die. */
	if ((cluster_node || vb_port_with_gid(node, route->source)) && kind != VB_MAD_SIDR_REP &&
	    vb_mad_get(mad, VB_CM_SENDER_ID))
		message.sender.process = chooser_of(vb_mad_get(mad, VB_CM_SENDER_ID));

	/* A REJ from an end that never learnt our id could be for anyone. */
	bool for_all = kind == VB_MAD_REJ && !vb_mad_get(mad, VB_CM_RECEIVER_ID);
	vb_pid receiver = for_all ? 0 : addressee_of(mad, node);

	/* Any connection manager of the host can refuse what is for nobody. None is queued for. */
	for (uint64_t slot = atomic_load(&vb_fabric->process_count);
	     !serves(receiver, node) && slot--;) {
		vb_pid other = chooser_of(slot << VB_CM_ID_SERIAL_BITS);

		if (for_all && serves(other, node))
			post(other, &message);
		else
			receiver = other;
	}
	if (!for_all && serves(receiver, node))
		post(receiver, &message);
	return true;
}

/* A message that has been routed. */
struct outgoing {
	struct vb_postponed postponed;
	struct vb_cm_peer peer;
	struct vb_cm_message message;
	bool by_wire;
};

static bool send_now(struct vb_postponed *postponed)
{
	const struct outgoing *outgoing = vb_container_of(postponed, struct outgoing, postponed);

	if (outgoing->by_wire)
		send_as_packet(&outgoing->peer, &outgoing->message.mad);
	else
		deliver(outgoing->peer.process ? outgoing->peer.process : vb_self,
			&outgoing->message);
	return true;
}

/* Without memory the message is lost, and the protocol repeats it. */
static void send_later(const struct outgoing *outgoing, uint64_t delay)
{
	struct outgoing *copy = malloc(sizeof(*copy));

	if (!copy)
		return;
	*copy = *outgoing;
	copy->postponed = (struct vb_postponed){ .deliver = send_now, .due = vb_now() + delay };
	vb_postpone(&copy->postponed);
}

void vb_management_send(struct vb_cm_peer *peer, const struct vb_mad *mad)
{
	struct outgoing outgoing = {
		.peer = *peer, .message = { .sender = peer_at(vb_self, peer->port), .mad = *mad }
	};
	struct vb_port_name source, destination;

	memcpy(outgoing.message.destination, peer->gid, sizeof(peer->gid));
	outgoing.message.sender.process = vb_self;
	if (vb_mad_is_request(mad) && !peer->process && peer->host &&
	    vb_mad_read_ends(mad, &source, &destination))
		outgoing.peer.process = vb_port_find_listener(peer->host, &destination);

	const struct vb_way way = vb_management_way(&outgoing.peer);
	uint64_t delay = vb_message_suffer(&outgoing.message.mad, peer, &way);
	/* A node may have no process that could refuse a request, so we do that for it. */
	bool is_unheard = vb_in_cluster() && vb_mad_is_request(mad) && !outgoing.peer.process;

	if (delay == VB_NEVER || (is_unheard && way.back.is_cut))
		return;
	/* Only now, since another listener may have the port by the time that a lost one is
	 * repeated. */
	peer->process = outgoing.peer.process;
	outgoing.by_wire = way.by_wire && !peer->is_on_other_link && !is_unheard;
	if (delay)
		send_later(&outgoing, delay);
	else
		send_now(&outgoing.postponed);
}

static void lock_backlog(void)
{
	vb_mutex_lock(&backlog_mutex);
}

static void unlock_backlog(void)
{
	vb_mutex_unlock(&backlog_mutex);
}

static void detach_and_unlock(void)
{
	for (struct vb_list *node; (node = vb_list_take(&backlog));) {
		struct unsent *unsent = vb_container_of(node, struct unsent, node);

		backlog_counts[VB_PID_SLOT(unsent->receiver)] = 0;
		free(unsent);
	}
	vb_descriptor_close(&inbox.descriptor);
	vb_late_messages_forget();
	unlock_backlog();
}

/* Peers that miss a message will see that we have gone. */
static void leave(void)
{
	lock_backlog();
	detach_and_unlock();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_MANAGEMENT,
			      &(struct vb_lifecycle_hooks){ lock_backlog, unlock_backlog,
							    detach_and_unlock, leave });
}
