/* Hearing of the interfaces' changes over netlink, and passing them on to ports and contexts. */
#include "provider/device/following.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "fabric/service.h"
#include "provider/context.h"
#include "provider/control/qp.h"
#include "provider/device/gid_table.h"
#include "provider/device/limits.h"
#include "provider/events.h"

enum {
	/* IFF_LOWER_UP, whose header clashes with libc's. IFF_RUNNING lags it by up to a second. */
	HAS_CARRIER = 1 << 16
};

/* It holds what this process's contexts were last told. Another may change the record first. */
static struct followed {
	_Atomic uint32_t port;
	atomic_bool is_down;
	_Atomic uint32_t gid_table;
} followed[VB_PROCESS_PORTS];

static atomic_bool is_listening;

static struct followed *followed_at(unsigned device, unsigned number)
{
	return &followed[device * VB_DEVICE_PORTS + number - VB_FIRST_PORT];
}

static bool follows_carrier(void)
{
	return vb_settings()->netdev[0] || vb_model.gid_layout != VB_GIDS_PLAIN;
}

static void tell_of_carrier(struct vb_soft_context *context, void *argument)
{
	const struct followed *entry = argument;

	/* A port that a fault holds down does not change. */
	if (!vb_port_is_down_by_fault(context->allocator.arena))
		vb_events_raise(context,
				entry->is_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE,
				vb_port_record(entry->port)->key.number);
}

static void tell_of_gids(struct vb_soft_context *context, void *port)
{
	vb_list_for_each(node, &context->proxies) {
		const struct vb_proxy *proxy = vb_container_of(node, struct vb_proxy, node);

		if (proxy->handle.kind == VB_KIND_QP)
			vb_qpn_claim_again(port, ((const struct vb_soft_qp *)proxy)->verbs.qp_num,
					   proxy->handle.number);
	}
	vb_events_raise(context, IBV_EVENT_GID_CHANGE, ((struct vb_port_record *)port)->key.number);
}

static void set_state(struct vb_port_record *port, bool is_down)
{
	if (port->is_down != is_down)
		vb_port_set_down(port, is_down);
}

static void show_carrier(unsigned interface, bool is_down)
{
	for (struct followed *entry = followed; entry < followed + VB_COUNT(followed); entry++) {
		uint32_t id = entry->port;
		struct vb_port_record *port = vb_port_record(id);

		if (!id || port->key.interface != interface)
			continue;
		set_state(port, is_down);
		if (atomic_exchange(&entry->is_down, is_down) != is_down)
			vb_contexts_visit(vb_device_of(port)->key.index, tell_of_carrier, entry);
	}
}

/* Returns the id of the port's table. Of two processes that do this at once, one wins. */
static uint32_t update_gids(struct vb_port_record *port)
{
	uint32_t seen = port->gid_table;
	struct vb_gid_table table = *vb_gids_of(port);

	if (vb_gid_table_update(&table, port->key.interface))
		vb_port_replace_gids(port, seen, &table);
	return port->gid_table;
}

/* Interface 0 stands for all. */
static void show_addresses(unsigned interface)
{
	for (struct followed *entry = followed; entry < followed + VB_COUNT(followed); entry++) {
		uint32_t id = entry->port;
		struct vb_port_record *port = vb_port_record(id);

		if (!id || (interface && port->key.interface != interface))
			continue;

		uint32_t table = update_gids(port);

		if (atomic_exchange(&entry->gid_table, table) != table)
			vb_contexts_visit(vb_device_of(port)->key.index, tell_of_gids, port);
	}
}

/* Only the start of a message is needed, and the kernel drops the rest. */
struct change_message {
	struct nlmsghdr header;
	union {
		struct ifinfomsg link;
		struct ifaddrmsg address;
		int error;
	};
};

static void hear(struct vb_watch *watch);
static void ask(struct vb_timer *timer);

static struct vb_watch changes = { .ready = hear };
static struct vb_timer asking = { .fire = ask };

static void hear(struct vb_watch *watch)
{
	struct change_message message;
	ssize_t size = recv(vb_descriptor_number(watch->descriptor), &message, sizeof(message), 0);

	if (size < 0 && errno == ENOBUFS) {
		vb_timer_arm(&asking, vb_now());
		show_addresses(0);
	}
	if (size != (ssize_t)sizeof(message))
		return;
	if (message.header.nlmsg_type == RTM_NEWADDR || message.header.nlmsg_type == RTM_DELADDR)
		show_addresses(message.address.ifa_index);
	/* A bridge sends messages of its own family about its members. */
	if (message.link.ifi_family != AF_UNSPEC)
		return;
	if (message.header.nlmsg_type == RTM_NEWLINK)
		show_carrier((unsigned)message.link.ifi_index,
			     !(message.link.ifi_flags & HAS_CARRIER));
	else if (message.header.nlmsg_type == RTM_DELLINK)
		show_carrier((unsigned)message.link.ifi_index, true);
}

static int open_netlink(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
}

/* The kernel has queued its answer by the time that this returns. */
static void ask_about(int fd, uint32_t port)
{
	const struct change_message request = {
		.header = { .nlmsg_len = sizeof(request),
			    .nlmsg_type = RTM_GETLINK,
			    .nlmsg_flags = NLM_F_REQUEST },
		.link = { .ifi_index = (int)vb_port_record(port)->key.interface },
	};

	send(fd, &request, sizeof(request), 0);
}

/* On the opening thread, so that the program's first ibv_query_port() is already true. */
static void read_first_state(struct followed *entry, uint32_t port)
{
	struct change_message answer;
	int fd = open_netlink();

	if (fd < 0)
		return;
	ask_about(fd, port);
	if (recv(fd, &answer, sizeof(answer), 0) == (ssize_t)sizeof(answer)) {
		bool is_down = answer.header.nlmsg_type == RTM_NEWLINK
				       ? !(answer.link.ifi_flags & HAS_CARRIER)
				       : answer.error == -ENODEV;

		entry->is_down = is_down;
		set_state(vb_port_record(port), is_down);
	}
	close(fd);
}

static void start_listening(void)
{
	const struct sockaddr_nl group = { .nl_family = AF_NETLINK,
					   .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
							(follows_carrier() ? RTMGRP_LINK : 0) };

	changes.descriptor = vb_descriptor_keep(open_netlink());
	if (vb_descriptor_is_set(changes.descriptor) &&
	    !bind(vb_descriptor_number(changes.descriptor), (const void *)&group, sizeof(group)) &&
	    !vb_service_watch(&changes))
		return;
	if (follows_carrier())
		vb_log("cannot follow the interfaces, so ports stay as they are: %s",
		       strerror(errno));
	vb_descriptor_close(&changes.descriptor);
}

/* The answers come in order with the changes, so an old state never replaces a newer one. */
static void ask(struct vb_timer *timer VB_UNUSED)
{
	for (size_t i = 0; follows_carrier() && i < VB_COUNT(followed); i++) {
		uint32_t id = followed[i].port;

		if (id)
			ask_about(vb_descriptor_number(changes.descriptor), id);
	}
}

void vb_follow_interface(uint32_t port)
{
	struct vb_port_record *record = vb_port_record(port);
	struct followed *entry = followed_at(vb_device_of(record)->key.index, record->key.number);

	if (!record->key.interface || entry->port == port ||
	    !(follows_carrier() || vb_gids_follow_addresses()))
		return;
	if (follows_carrier())
		read_first_state(entry, port);
	if (!atomic_exchange(&is_listening, true))
		start_listening();
	entry->gid_table = record->gid_table;
	entry->port = port;
	/* The addresses may have changed since the devices were listed, or nobody followed them. */
	entry->gid_table = update_gids(record);
	if (follows_carrier())
		vb_timer_arm(&asking, vb_now());
}

uint32_t vb_followed_port(unsigned device, unsigned number)
{
	return followed_at(device, number)->port;
}

static void forget(void)
{
	vb_descriptor_close(&changes.descriptor);
	memset(followed, 0, sizeof(followed));
	is_listening = false;
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_FOLLOWING,
			      &(struct vb_lifecycle_hooks){ .child = forget, .leave = forget });
}
