/* Reading a network interface's addresses and MTU. */
#include "fabric/interface.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netpacket/packet.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/address.h"
#include "base/compiler.h"
#include "fabric/cluster.h"

enum {
	SMALLEST_MTU = 256,
	LARGEST_MTU = 4096,
	/* IPv6, UDP, the longest transport headers and the ICRC, as Linux reckons them. */
	PACKET_OVERHEAD = 40 + 8 + 12 + 4 + 28 + 4,
};

static bool has_family(const struct ifaddrs *entry, sa_family_t family)
{
	return entry->ifa_addr && entry->ifa_addr->sa_family == family;
}

enum rank {
	UNUSABLE,
	LOOPBACK,
	UP,
	RUNNING
};

static enum rank rank_of(const struct ifaddrs *entry)
{
	if (!has_family(entry, AF_INET) || !(entry->ifa_flags & IFF_UP))
		return UNUSABLE;
	if (entry->ifa_flags & IFF_LOOPBACK)
		return LOOPBACK;
	return entry->ifa_flags & IFF_RUNNING ? RUNNING : UP;
}

static void make_link_local(const struct ifaddrs *all, struct vb_interface *interface)
{
	uint8_t mac[6] = { 0 };

	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		const struct sockaddr_ll *link = (const void *)entry->ifa_addr;

		if (has_family(entry, AF_PACKET) && link->sll_ifindex == (int)interface->index)
			memcpy(mac, link->sll_addr, VB_MIN((size_t)link->sll_halen, sizeof(mac)));
	}

	const uint8_t eui64[8] = { mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };

	interface->link_local[0] = 0xfe;
	interface->link_local[1] = 0x80;
	memcpy(interface->link_local + 8, eui64, sizeof(eui64));
}

static void choose_any(const struct ifaddrs *all, struct vb_interface *interface)
{
	enum rank best = UNUSABLE;

	vb_gid_from_ipv4(interface->addresses[0], htonl(INADDR_LOOPBACK));
	interface->count = 1;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (rank_of(entry) <= best)
			continue;
		best = rank_of(entry);
		vb_gid_from_sockaddr(interface->addresses[0], entry->ifa_addr);
		interface->index = if_nametoindex(entry->ifa_name);
	}
	if_indextoname(interface->index, interface->name);
}

static void add_addresses(const struct ifaddrs *all, sa_family_t family,
			  struct vb_interface *interface)
{
	size_t length = strlen(interface->name);

	/* An IPv4 address may carry a label, as in eth0:1. */
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (has_family(entry, family) && interface->count < VB_INTERFACE_ADDRESSES &&
		    strcspn(entry->ifa_name, ":") == length &&
		    !strncmp(entry->ifa_name, interface->name, length))
			vb_gid_from_sockaddr(interface->addresses[interface->count++],
					     entry->ifa_addr);
	}
}

static int read_mtu(const char *name)
{
	struct ifreq request = { 0 };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (fd < 0)
		return 0;
	ioctl(fd, SIOCGIFMTU, &request);
	close(fd);
	return request.ifr_mtu;
}

static bool describe_named(const struct ifaddrs *all, const char *name,
			   struct vb_interface *interface, struct vb_error *error)
{
	snprintf(interface->name, sizeof(interface->name), "%s", name);
	interface->index = if_nametoindex(name);
	if (!interface->index)
		return vb_fail(error, ENODEV, "there is no network interface '%s'", name);
	add_addresses(all, AF_INET, interface);
	add_addresses(all, AF_INET6, interface);
	if (!interface->count)
		return vb_fail(error, EADDRNOTAVAIL, "network interface '%s' has no IP address",
			       name);

	int mtu = read_mtu(name);

	while (interface->mtu >= SMALLEST_MTU && (int)interface->mtu + PACKET_OVERHEAD > mtu)
		interface->mtu /= 2;
	return interface->mtu >= SMALLEST_MTU ||
	       vb_fail(error, EMSGSIZE, "network interface '%s' has MTU %d, and RoCE needs %d",
		       name, mtu, SMALLEST_MTU + PACKET_OVERHEAD);
}

bool vb_interface_find(const struct vb_settings *settings, struct vb_interfaces *found,
		       struct vb_error *error)
{
	struct ifaddrs *all = NULL;
	bool is_valid = true;

	found->count = VB_MAX(settings->netdev_count, 1U);
	if (vb_in_cluster() && settings->netdev[0])
		return vb_fail(error, EINVAL,
			       "a cluster has a network of its own: leave out --netdev");
	/* If the last device has its interface, so have the others. */
	if (vb_in_cluster())
		return vb_cluster_interface(settings->devices - 1, found->list, error) &&
		       vb_cluster_interface(0, found->list, error);
	if (getifaddrs(&all))
		all = NULL;
	for (unsigned i = 0; is_valid && i < found->count; i++) {
		struct vb_interface *interface = &found->list[i];

		*interface = (struct vb_interface){ .mtu = LARGEST_MTU };
		if (settings->netdev[0])
			is_valid = describe_named(all, settings->netdevs[i], interface, error);
		else
			choose_any(all, interface);
		make_link_local(all, interface);
	}
	if (all)
		freeifaddrs(all);
	return is_valid;
}

bool vb_interface_read(unsigned index, struct vb_interface *interface)
{
	struct ifaddrs *all;

	*interface = (struct vb_interface){ .index = index };
	if (!if_indextoname(index, interface->name))
		return errno == ENXIO;
	if (getifaddrs(&all))
		return false;
	add_addresses(all, AF_INET, interface);
	add_addresses(all, AF_INET6, interface);
	freeifaddrs(all);
	return true;
}

/* Returns how many interfaces there are now. */
static unsigned add_interface(const struct ifaddrs *all, const struct ifaddrs *entry,
			      struct vb_interface *interfaces, unsigned count)
{
	struct vb_interface *added = &interfaces[count];

	*added = (struct vb_interface){ .index = if_nametoindex(entry->ifa_name),
					.mtu = LARGEST_MTU };
	for (unsigned i = 0; i < count; i++) {
		if (interfaces[i].index == added->index)
			return count;
	}
	if (!if_indextoname(added->index, added->name))
		return count;
	add_addresses(all, AF_INET, added);
	add_addresses(all, AF_INET6, added);
	make_link_local(all, added);
	return count + (added->count > 0);
}

unsigned vb_interfaces_list(struct vb_interface *interfaces, unsigned room)
{
	struct ifaddrs *all;
	struct vb_error ignored;
	unsigned count = 0;

	if (vb_in_cluster()) {
		while (count < VB_MIN(room, vb_settings()->devices) &&
		       vb_cluster_interface(count, &interfaces[count], &ignored))
			count++;
		return count;
	}
	if (getifaddrs(&all))
		return 0;
	for (enum rank rank = RUNNING; rank > (count ? LOOPBACK : UNUSABLE); rank--) {
		for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
			if (rank_of(entry) == rank && count < room)
				count = add_interface(all, entry, interfaces, count);
		}
	}
	freeifaddrs(all);
	return count;
}

static struct vb_interfaces own_interfaces;
static struct vb_error own_error;

static void find_own_interface(void)
{
	if (vb_settings_init(&own_error))
		vb_interface_find(vb_settings(), &own_interfaces, &own_error);
}

bool vb_interface_init(struct vb_error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_own_interface);
	if (own_error.code)
		*error = own_error;
	return !own_error.code;
}

const struct vb_interfaces *vb_own_interfaces(void)
{
	return &own_interfaces;
}

const struct vb_interface *vb_interface(void)
{
	return own_interfaces.list;
}

bool vb_interface_has(const struct vb_interface *interface, const uint8_t address[16])
{
	for (unsigned i = 0; i < interface->count; i++) {
		if (!memcmp(interface->addresses[i], address, sizeof(interface->addresses[i])))
			return true;
	}
	return false;
}
