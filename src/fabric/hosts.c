/* Finding a process's node, and telling the fabric its addresses. */
#include "fabric/hosts.h"

#include <ifaddrs.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/address.h"
#include "fabric/cluster.h"

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif

static bool is_announced(const struct vb_process *process, const uint8_t address[16])
{
	for (int i = 0; i < VB_HOST_ADDRESSES; i++) {
		if (!memcmp(process->addresses[i], address, sizeof(process->addresses[i])))
			return true;
	}
	return false;
}

/* Announces as many of the host's addresses as fit, and returns whether `wanted` is one at all. */
static bool read_interfaces(struct vb_process *self, const uint8_t wanted[16])
{
	struct ifaddrs *all = NULL;
	bool found = false;
	int count = 1;

	if (getifaddrs(&all))
		return false;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		uint8_t address[16];

		if (!entry->ifa_addr || !vb_gid_from_sockaddr(address, entry->ifa_addr) ||
		    vb_gid_is_loopback(address))
			continue;
		found |= !memcmp(address, wanted, sizeof(address));
		if (count < VB_HOST_ADDRESSES &&
		    memcmp(address, self->addresses[0], sizeof(address)) != 0)
			memcpy(self->addresses[count++], address, sizeof(address));
	}
	freeifaddrs(all);
	return found;
}

static uint32_t network_namespace(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	uint64_t cookie = 0;
	socklen_t size = sizeof(cookie);
	struct stat network;

	/* Since Linux 5.14 a socket names its namespace, which needs no /proc. */
	if (fd >= 0) {
		getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
		close(fd);
	}
	if (cookie)
		return (uint32_t)cookie;
	return stat("/proc/thread-self/ns/net", &network) ? 1 : (uint32_t)network.st_ino;
}

struct vb_node_key vb_own_node(void)
{
	if (vb_in_cluster())
		return vb_cluster()->own_key;
	return (struct vb_node_key){ .network = network_namespace() };
}

uint32_t vb_host_id(void)
{
	const struct vb_node_key key = vb_own_node();

	return vb_hardware_obtain(VB_RECORD_NODE, &key);
}

void vb_host_announce(const uint32_t ports[VB_PROCESS_PORTS])
{
	const uint8_t *gid = vb_port_address(vb_port_record(ports[0]));
	struct vb_process *self = vb_process_get(vb_self);

	memcpy(self->ports, ports, sizeof(self->ports));
	memcpy(self->addresses[0], gid, sizeof(self->addresses[0]));
	read_interfaces(self, gid);
	atomic_store(&self->host, vb_host_id());
}

int vb_host_port_with(vb_pid id, const uint8_t address[16])
{
	const uint32_t *ports = vb_process_get(id)->ports;

	/* An unused entry of a GID table is zero, as the IPv6 wildcard is. */
	for (int i = 0; i < VB_PROCESS_PORTS && ports[i] && !vb_gid_is_wildcard(address); i++) {
		if (vb_gid_index(vb_port_record(ports[i]), address) >= 0)
			return i;
	}
	return -1;
}

bool vb_host_has_address(const uint8_t address[16])
{
	struct vb_process *self = vb_process_get(vb_self);
	uint32_t node = vb_cluster_node_at(address);

	if (node)
		return node == vb_cluster()->own_node;
	return vb_gid_is_loopback(address) || is_announced(self, address) ||
	       (atomic_load(&self->host) && vb_host_port_with(vb_self, address) >= 0) ||
	       read_interfaces(self, address);
}

vb_pid vb_host_find_neighbour(const uint8_t address[16])
{
	for (uint32_t slot = atomic_load(&vb_fabric->process_count); slot--;) {
		const struct vb_process *process = &vb_fabric->processes[slot];
		vb_pid id = vb_process_id(process);

		if (atomic_load(&process->host) && vb_process_alive(id) &&
		    (is_announced(process, address) || vb_host_port_with(id, address) >= 0))
			return id;
	}
	return 0;
}
