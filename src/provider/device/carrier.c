/* Hearing of the interfaces' changes over netlink, and passing them on to ports and contexts. */
#include "provider/device/carrier.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "fabric/service.h"
#include "provider/context.h"
#include "provider/device/limits.h"
#include "provider/events.h"

enum {
	/* IFF_LOWER_UP, whose header clashes with libc's. IFF_RUNNING lags it by up to a second. */
	HAS_CARRIER = 1 << 16
};

static struct followed {
	_Atomic uint32_t port;
	/* What this process's contexts were last told. Another may have changed the record first.
	 */
	atomic_bool is_down;
} followed[VB_MAX_DEVICES];

static atomic_bool is_listening;

static void tell(struct vb_soft_context *context, void *is_down)
{
	/* A port that a fault holds down does not change. */
	if (!vb_port_is_down_by_fault(context->allocator.arena))
		vb_events_raise(context,
				*(bool *)is_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE,
				VB_PORT);
}

static void set_state(struct vb_port_record *port, bool is_down)
{
	if (port->is_down != is_down)
		vb_port_set_down(port, is_down);
}

static void show(unsigned interface, bool is_down)
{
	for (unsigned device = 0; device < VB_MAX_DEVICES; device++) {
		uint32_t id = followed[device].port;
		struct vb_port_record *port = vb_port_record(id);

		if (!id || port->key.interface != interface)
			continue;
		set_state(port, is_down);
		if (followed[device].is_down != is_down)
			vb_contexts_visit(device, tell, &is_down);
		followed[device].is_down = is_down;
	}
}

/* Only the start of a message about a link is needed, and the kernel drops the rest. */
struct link_message {
	struct nlmsghdr header;
	union {
		struct ifinfomsg link;
		int error;
	};
};

static void hear(struct vb_watch *watch);
static void ask(struct vb_timer *timer);

static struct vb_watch changes = { .ready = hear };
static struct vb_timer asking = { .fire = ask };

static void hear(struct vb_watch *watch)
{
	struct link_message message;
	ssize_t size = recv(vb_descriptor_number(watch->descriptor), &message, sizeof(message), 0);

	if (size < 0 && errno == ENOBUFS)
		vb_timer_arm(&asking, vb_now());
	/* A bridge sends messages of its own family about its members. */
	if (size != (ssize_t)sizeof(message) || message.link.ifi_family != AF_UNSPEC)
		return;
	if (message.header.nlmsg_type == RTM_NEWLINK)
		show((unsigned)message.link.ifi_index, !(message.link.ifi_flags & HAS_CARRIER));
	else if (message.header.nlmsg_type == RTM_DELLINK)
		show((unsigned)message.link.ifi_index, true);
}

static int open_netlink(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
}

/* The kernel has queued its answer by the time that this returns. */
static void ask_about(int fd, uint32_t port)
{
	const struct link_message request = {
		.header = { .nlmsg_len = sizeof(request),
			    .nlmsg_type = RTM_GETLINK,
			    .nlmsg_flags = NLM_F_REQUEST },
		.link = { .ifi_index = (int)vb_port_record(port)->key.interface },
	};

	send(fd, &request, sizeof(request), 0);
}

/* On the opening thread, so that the program's first ibv_query_port() is already true. */
static void read_first_state(unsigned device, uint32_t port)
{
	struct link_message answer;
	int fd = open_netlink();

	if (fd < 0)
		return;
	ask_about(fd, port);
	if (recv(fd, &answer, sizeof(answer), 0) == (ssize_t)sizeof(answer)) {
		bool is_down = answer.header.nlmsg_type == RTM_NEWLINK
				       ? !(answer.link.ifi_flags & HAS_CARRIER)
				       : answer.error == -ENODEV;

		followed[device].is_down = is_down;
		set_state(vb_port_record(port), is_down);
	}
	close(fd);
}

static void start_listening(void)
{
	const struct sockaddr_nl group = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };

	changes.descriptor = vb_descriptor_keep(open_netlink());
	if (vb_descriptor_is_set(changes.descriptor) &&
	    !bind(vb_descriptor_number(changes.descriptor), (const void *)&group, sizeof(group)) &&
	    !vb_service_watch(&changes))
		return;
	vb_log("cannot follow the interfaces' carrier, so ports stay up: %s", strerror(errno));
	vb_descriptor_close(&changes.descriptor);
}

/* The answers come in order with the changes, so an old state never replaces a newer one. */
static void ask(struct vb_timer *timer VB_UNUSED)
{
	for (unsigned device = 0; device < VB_MAX_DEVICES; device++) {
		uint32_t id = followed[device].port;

		if (id)
			ask_about(vb_descriptor_number(changes.descriptor), id);
	}
}

void vb_carrier_follow(unsigned device, uint32_t port)
{
	bool is_real = vb_settings()->netdev[0] || vb_model.gid_layout != VB_GIDS_PLAIN;

	if (!is_real || !vb_port_record(port)->key.interface || followed[device].port == port)
		return;
	read_first_state(device, port);
	followed[device].port = port;
	if (!atomic_exchange(&is_listening, true))
		start_listening();
	vb_timer_arm(&asking, vb_now());
}

static void forget(void)
{
	vb_descriptor_close(&changes.descriptor);
	memset(followed, 0, sizeof(followed));
	is_listening = false;
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_CARRIER,
			      &(struct vb_lifecycle_hooks){ .child = forget, .leave = forget });
}
