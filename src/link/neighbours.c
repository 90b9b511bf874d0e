/* Asks the kernel over netlink for a route's next hop, and for that neighbour's address. */
#include "link/neighbours.h"

#include <errno.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <unistd.h>

#include "base/address.h"
#include "base/compiler.h"

enum {
	DISCARD_PORT = 9,
	PATIENCE_MS = 1000,
	ANSWERED = NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY,
};

/* A question, and then its answer. */
struct message {
	struct nlmsghdr header;
	union {
		struct rtmsg route;
		struct ndmsg neighbour;
		struct ifinfomsg link;
		int error;
		char room[4096];
	};
};

static void add(struct message *message, uint16_t type, const void *value, size_t size)
{
	const struct rtattr attribute = { (uint16_t)RTA_LENGTH(size), type };
	char *end = (char *)message + message->header.nlmsg_len;

	memcpy(end, &attribute, sizeof(attribute));
	memcpy(end + sizeof(attribute), value, size);
	message->header.nlmsg_len += (uint32_t)RTA_SPACE(size);
}

/* Copies an attribute of that size from the answer, whose fixed part has `fixed` bytes. */
static bool take(const struct message *message, size_t fixed, uint16_t type, void *value,
		 size_t size)
{
	size_t end = VB_MIN(message->header.nlmsg_len, sizeof(*message));
	struct rtattr attribute;

	for (size_t at = NLMSG_SPACE(fixed); at + RTA_LENGTH(size) <= end;
	     at += RTA_ALIGN(VB_MAX(attribute.rta_len, sizeof(attribute)))) {
		memcpy(&attribute, (const char *)message + at, sizeof(attribute));
		if (attribute.rta_type == type && attribute.rta_len == RTA_LENGTH(size)) {
			memcpy(value, (const char *)message + at + sizeof(attribute), size);
			return true;
		}
	}
	return false;
}

static struct nlmsghdr question(uint16_t type, size_t fixed)
{
	return (struct nlmsghdr){ (uint32_t)NLMSG_SPACE(fixed), type, NLM_F_REQUEST, 0, 0 };
}

static int ask(struct message *message)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0)
		return errno;

	int err = send(fd, message, message->header.nlmsg_len, 0) < 0 ||
				  recv(fd, message, sizeof(*message), 0) < 0
			  ? errno
			  : 0;

	close(fd);
	return err ? err : message->header.nlmsg_type == NLMSG_ERROR ? -message->error : 0;
}

static size_t start_of_address(const uint8_t gid[16])
{
	return vb_gid_is_ipv4(gid) ? VB_IPV4_IN_GID : 0;
}

static uint8_t family_of(const uint8_t gid[16])
{
	return vb_gid_is_ipv4(gid) ? AF_INET : AF_INET6;
}

/* Replaces a destination with its router, if it has one. `interface` is 0 for any. */
static int find_next_hop(unsigned interface, uint8_t hop[16], bool *is_local)
{
	size_t start = start_of_address(hop);
	struct message message = { .header = question(RTM_GETROUTE, sizeof(message.route)),
				   .route.rtm_family = family_of(hop) };

	message.route.rtm_dst_len = (uint8_t)(8 * (16 - start));
	add(&message, RTA_DST, hop + start, 16 - start);
	add(&message, RTA_OIF, &interface, sizeof(interface));

	int err = ask(&message);

	*is_local = !err && message.route.rtm_type == RTN_LOCAL;
	if (!err)
		take(&message, sizeof(message.route), RTA_GATEWAY, hop + start, 16 - start);
	return err;
}

static int read_own(unsigned interface, uint8_t mac[ETH_ALEN])
{
	struct message message = { .header = question(RTM_GETLINK, sizeof(message.link)),
				   .link.ifi_index = (int)interface };
	int err = ask(&message);

	if (!err)
		take(&message, sizeof(message.link), IFLA_ADDRESS, mac, ETH_ALEN);
	return err;
}

static int read_neighbour(unsigned interface, const uint8_t hop[16], uint8_t mac[ETH_ALEN])
{
	size_t start = start_of_address(hop);
	struct message message = { .header = question(RTM_GETNEIGH, sizeof(message.neighbour)),
				   .neighbour = { .ndm_family = family_of(hop),
						  .ndm_ifindex = (int)interface } };

	add(&message, NDA_DST, hop + start, 16 - start);

	int err = ask(&message);

	if (err == ENOENT || (!err && !(message.neighbour.ndm_state & ANSWERED)))
		return ETIMEDOUT;
	if (!err)
		take(&message, sizeof(message.neighbour), NDA_LLADDR, mac, ETH_ALEN);
	return err;
}

/* Without privilege, only a packet makes the kernel ask. So an empty one goes to be discarded. */
static void provoke_question(unsigned interface, const uint8_t hop[16])
{
	struct sockaddr_storage name;
	socklen_t size = vb_gid_to_sockaddr(hop, DISCARD_PORT, &name);
	int fd = socket(name.ss_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return;
	if (name.ss_family == AF_INET6)
		((struct sockaddr_in6 *)&name)->sin6_scope_id = interface;
	setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &interface, sizeof(interface));
	sendto(fd, "", 0, 0, (struct sockaddr *)&name, size);
	close(fd);
}

static void map_group(const uint8_t gid[16], uint8_t mac[ETH_ALEN])
{
	mac[0] = mac[1] = 0x33;
	memcpy(mac + 2, gid + VB_IPV4_IN_GID, 4);
	if (vb_gid_is_ipv4(gid))
		memcpy(mac, (uint8_t[]){ 0x01, 0x00, 0x5e, mac[3] & 0x7f }, 4);
}

int vb_neighbour_find(unsigned interface, const uint8_t gid[16], bool may_ask,
		      uint8_t mac[ETH_ALEN])
{
	uint8_t hop[16];
	bool is_local;

	memset(mac, 0, ETH_ALEN);
	if (vb_gid_is_multicast(gid)) {
		map_group(gid, mac);
		return 0;
	}
	/* Asked by way of an interface, the kernel would not tell us that an address is its own. */
	memcpy(hop, gid, sizeof(hop));
	if (!find_next_hop(0, hop, &is_local) && is_local)
		return read_own(interface, mac);
	memcpy(hop, gid, sizeof(hop));

	int err = find_next_hop(interface, hop, &is_local);

	if (err || is_local)
		return err ? err : read_own(interface, mac);
	err = read_neighbour(interface, hop, mac);
	if (err != ETIMEDOUT || !may_ask)
		return err;
	provoke_question(interface, hop);
	for (int waited = 0, pause = 1; err == ETIMEDOUT && waited < PATIENCE_MS; pause *= 2) {
		poll(NULL, 0, pause);
		waited += pause;
		err = read_neighbour(interface, hop, mac);
	}
	return err;
}
