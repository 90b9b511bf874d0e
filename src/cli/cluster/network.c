/* Making the nodes' network namespaces and interfaces, and cutting the ways between them. */
#include "cli/cluster/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/ethernet.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
	JUMBO_MTU = 9000,
	RAIL_PREFIX_BITS = 16,
	LOOPBACK_INDEX = 1,
	/* The kernel is slow to notice the carrier of a veth whose two ends have the same index. */
	FIRST_SWITCH_PORT = 100,
	MESSAGE_BYTES = 1024,
};

union message {
	struct nlmsghdr header;
	char bytes[MESSAGE_BYTES];
};

/* Descriptors, by node. The first is the bridges'. */
static int namespaces[VB_MAX_NODES + 1];

/* A rail's interface has this index on every node, and so has its bridge. */
static int index_of(uint32_t rail)
{
	return LOOPBACK_INDEX + (int)rail;
}

static bool write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) >= 0;

	if (fd >= 0)
		close(fd);
	return written;
}

/* The user keeps their ids, and a program loses the new capabilities when it is executed. */
static bool enter_user_namespace(void)
{
	char user[32], group[32];

	snprintf(user, sizeof(user), "%u %u 1", geteuid(), geteuid());
	snprintf(group, sizeof(group), "%u %u 1", getegid(), getegid());
	return !unshare(CLONE_NEWUSER) && write_file("/proc/self/setgroups", "deny") &&
	       write_file("/proc/self/uid_map", user) && write_file("/proc/self/gid_map", group);
}

static bool enter_new_namespace(uint32_t node)
{
	if (unshare(CLONE_NEWNET))
		return false;
	/* Otherwise every interface greets all the others as it comes up. That is only slower. */
	write_file("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
	namespaces[node] = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	return namespaces[node] >= 0;
}

/* Returns the header of the given size that follows netlink's own. */
static void *start(union message *message, uint16_t type, uint16_t flags, size_t size)
{
	*message = (union message){ .bytes = { 0 } };
	mnl_nlmsg_put_header(message);
	message->header.nlmsg_type = type;
	message->header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	return mnl_nlmsg_put_extra_header(&message->header, size);
}

static bool tell(const struct mnl_socket *kernel, const union message *message)
{
	union {
		struct nlmsghdr header;
		char bytes[2 * MESSAGE_BYTES];
	} answer;

	if (mnl_socket_sendto(kernel, message, message->header.nlmsg_len) < 0)
		return false;

	ssize_t size = mnl_socket_recvfrom(kernel, &answer, sizeof(answer));

	return size >= 0 && mnl_cb_run(&answer, (size_t)size, 0, 0, NULL, NULL) != MNL_CB_ERROR;
}

static bool bring_up(const struct mnl_socket *kernel, int index)
{
	union message message;
	struct ifinfomsg *link = start(&message, RTM_NEWLINK, 0, sizeof(*link));

	*link = (struct ifinfomsg){ .ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
	return tell(kernel, &message);
}

static void name_link(union message *message, const char *prefix, unsigned number)
{
	char name[IF_NAMESIZE];

	snprintf(name, sizeof(name), "%s%u", prefix, number);
	mnl_attr_put_strz(&message->header, IFLA_IFNAME, name);
	mnl_attr_put_u32(&message->header, IFLA_MTU, JUMBO_MTU);
}

/* Returns the open IFLA_LINKINFO. */
static struct nlattr *start_link(union message *message, int index, const char *kind)
{
	struct ifinfomsg *link =
		start(message, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, sizeof(*link));
	struct nlattr *info = mnl_attr_nest_start(&message->header, IFLA_LINKINFO);

	*link = (struct ifinfomsg){ .ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
	mnl_attr_put_strz(&message->header, IFLA_INFO_KIND, kind);
	return info;
}

static bool add_bridge(const struct mnl_socket *kernel, uint32_t rail)
{
	union message message;

	mnl_attr_nest_end(&message.header, start_link(&message, index_of(rail), "bridge"));
	name_link(&message, "rail", rail);
	return tell(kernel, &message);
}

static uint32_t address_of(uint32_t node, uint32_t rail)
{
	return htonl(vb_node_address(VB_NETWORK_OF_NAMESPACES, node, rail));
}

static bool add_cable(const struct mnl_socket *bridges, uint32_t node, uint32_t rail)
{
	unsigned port = FIRST_SWITCH_PORT + node * VB_MAX_DEVICES + rail;
	uint32_t address = address_of(node, rail);
	uint8_t mac[ETH_ALEN] = { 0x02 };
	union message message;
	struct nlmsghdr *header = &message.header;
	struct nlattr *info = start_link(&message, (int)port, "veth");
	struct nlattr *data = mnl_attr_nest_start(header, IFLA_INFO_DATA);
	struct nlattr *peer = mnl_attr_nest_start(header, VETH_INFO_PEER);
	struct ifinfomsg *peer_link = mnl_nlmsg_put_extra_header(header, sizeof(*peer_link));

	peer_link->ifi_index = index_of(rail);
	memcpy(mac + ETH_ALEN - sizeof(address), &address, sizeof(address));
	name_link(&message, "eth", rail - 1);
	mnl_attr_put(header, IFLA_ADDRESS, sizeof(mac), mac);
	mnl_attr_put_u32(header, IFLA_NET_NS_FD, (uint32_t)namespaces[node]);
	mnl_attr_nest_end(header, peer);
	mnl_attr_nest_end(header, data);
	mnl_attr_nest_end(header, info);
	name_link(&message, "port", port);
	mnl_attr_put_u32(header, IFLA_MASTER, (uint32_t)index_of(rail));
	return tell(bridges, &message);
}

static bool add_address(const struct mnl_socket *kernel, uint32_t node, uint32_t rail)
{
	union message message;
	struct ifaddrmsg *address = start(&message, RTM_NEWADDR, NLM_F_CREATE, sizeof(*address));

	*address = (struct ifaddrmsg){ .ifa_family = AF_INET,
				       .ifa_prefixlen = RAIL_PREFIX_BITS,
				       .ifa_index = (uint32_t)index_of(rail) };
	mnl_attr_put_u32(&message.header, IFA_LOCAL, address_of(node, rail));
	mnl_attr_put_u32(&message.header, IFA_BROADCAST, address_of(UINT16_MAX, rail));
	return tell(kernel, &message);
}

static bool close_with(struct mnl_socket *kernel, bool result)
{
	int cause = errno;

	if (kernel)
		mnl_socket_close(kernel);
	errno = cause;
	return result;
}

static bool add_node(const struct mnl_socket *bridges, uint32_t node, uint32_t nics)
{
	struct mnl_socket *own = enter_new_namespace(node) ? mnl_socket_open(NETLINK_ROUTE) : NULL;
	bool added = own && bring_up(own, LOOPBACK_INDEX);

	for (uint32_t rail = 1; added && rail <= nics; rail++)
		added = add_cable(bridges, node, rail) && add_address(own, node, rail) &&
			bring_up(own, index_of(rail));
	return close_with(own, added);
}

/* ENOSPC is how the kernel says that the limit on namespaces is 0, or has been reached. */
static bool fail_to_make(const char *what, struct vb_error *error)
{
	return vb_fail(error, errno, "cannot make %s: %s", what,
		       errno == ENOSPC ? "the system's limit is reached" : strerror(errno));
}

bool vb_network_build(const struct vb_topology *topology, struct vb_error *error)
{
	if (!enter_new_namespace(0) && !(enter_user_namespace() && enter_new_namespace(0)))
		return fail_to_make("namespaces", error);

	/* A socket stays in the namespace where it was opened. */
	struct mnl_socket *bridges = mnl_socket_open(NETLINK_ROUTE);
	bool built = true;

	for (uint32_t rail = 1; built && rail <= topology->nics; rail++)
		built = (bridges && add_bridge(bridges, rail)) || fail_to_make("a bridge", error);
	for (uint32_t node = 1; built && node <= topology->node_count; node++)
		built = add_node(bridges, node, topology->nics) ||
			fail_to_make("a node's network", error);
	return close_with(bridges,
			  built && (vb_network_enter(0) || fail_to_make("namespaces", error)));
}

bool vb_network_enter(uint32_t node)
{
	return !setns(namespaces[node], CLONE_NEWNET);
}

/* With a false MAC address for the neighbour, packets vanish and the sender is told nothing. */
static bool mislead(const struct mnl_socket *kernel, uint32_t to, uint32_t rail, bool is_cut)
{
	static const uint8_t nobody[ETH_ALEN] = { 0x02 };
	union message message;
	struct ndmsg *neighbour =
		start(&message, is_cut ? RTM_NEWNEIGH : RTM_DELNEIGH,
		      is_cut ? NLM_F_CREATE | NLM_F_REPLACE : 0, sizeof(*neighbour));

	*neighbour = (struct ndmsg){ .ndm_family = AF_INET,
				     .ndm_ifindex = index_of(rail),
				     .ndm_state = NUD_PERMANENT };
	mnl_attr_put_u32(&message.header, NDA_DST, address_of(to, rail));
	mnl_attr_put(&message.header, NDA_LLADDR, sizeof(nobody), nobody);
	return tell(kernel, &message) || (!is_cut && errno == ENOENT);
}

/*
 * `cut` has a bit for each rail, by destination. The node's namespace is entered only if need be.
 */
static bool follow_paths_from(const struct vb_topology *topology, uint32_t from, uint32_t *cut)
{
	struct mnl_socket *kernel = NULL;

	for (uint32_t to = 1; to <= topology->node_count; to++) {
		for (uint32_t rail = 1; rail <= topology->nics; rail++) {
			bool is_cut = vb_path_conditions((struct vb_path_end){ .node = from },
							 (struct vb_path_end){ .node = to }, rail)
					      .is_cut;

			if (is_cut == (cut[to] >> rail & 1))
				continue;
			if (!kernel && vb_network_enter(from))
				kernel = mnl_socket_open(NETLINK_ROUTE);
			if (!kernel || !mislead(kernel, to, rail, is_cut))
				return close_with(kernel, false);
			cut[to] ^= 1U << rail;
		}
	}
	return close_with(kernel, true);
}

bool vb_network_follow_paths(const struct vb_topology *topology)
{
	static uint32_t *cuts;
	size_t row = topology->node_count + 1;

	if (!topology->has_namespaces || !vb_paths_exist())
		return true;
	if (!cuts)
		cuts = calloc(row * row, sizeof(*cuts));

	bool done = cuts;

	for (uint32_t from = 1; done && from <= topology->node_count; from++)
		done = follow_paths_from(topology, from, cuts + from * row);
	return vb_network_enter(0) && done;
}
