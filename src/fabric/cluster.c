/* Reading which node a process is on, and telling nodes by their names and addresses. */
#include "fabric/cluster.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/address.h"

enum {
	ROCE_MTU = 4096
};

static struct vb_cluster cluster;
static const char *node_names = "";

/* A name's place in the list, from 1, or 0. */
static uint32_t number_of(const char *name, size_t length)
{
	uint32_t number = 1;

	for (const char *at = node_names; *at; number++) {
		size_t size = strcspn(at, ",");

		if (size == length && !strncasecmp(at, name, length))
			return number;
		at += size + (at[size] == ',');
	}
	return 0;
}

static void read_environment(void)
{
	const char *names = getenv(VB_NODES_VARIABLE), *own = getenv(VB_NODE_VARIABLE);
	const char *isolation = getenv(VB_ISOLATION_VARIABLE), *start = getenv(VB_START_VARIABLE);

	if (!names || !own || !isolation)
		return;
	/* A copy, because some programs write their title over the environment. */
	static char copy[VB_MAX_NODES * sizeof(cluster.own_key.name)];

	snprintf(copy, sizeof(copy), "%s", names);
	node_names = copy;
	cluster.own_node = number_of(own, strlen(own));
	if (!cluster.own_node)
		return;
	for (const char *at = names; at; at = strchr(at + 1, ','))
		cluster.node_count++;
	cluster.network =
		strcmp(isolation, "loopback") ? VB_NETWORK_OF_NAMESPACES : VB_NETWORK_OF_LOOPBACK;
	cluster.started_at = start ? strtoull(start, NULL, 10) : 0;
	cluster.own_key.network = cluster.own_node;
	snprintf(cluster.own_key.name, sizeof(cluster.own_key.name), "%s", own);
}

const struct vb_cluster *vb_cluster(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_environment);
	return &cluster;
}

uint32_t vb_node_named(const char *name)
{
	uint32_t count = atomic_load(&vb_fabric->records[VB_RECORD_NODE].count);

	for (uint32_t node = 1; *name && node <= count; node++) {
		if (!strcasecmp(vb_node_name(node), name))
			return node;
	}
	return 0;
}

uint32_t vb_cluster_node_at(const uint8_t address[16])
{
	const uint8_t *ipv4 = address + VB_IPV4_IN_GID;
	uint32_t node = (uint32_t)ipv4[2] << 8 | ipv4[3];

	if (!vb_in_cluster() || !vb_gid_is_ipv4(address) || ipv4[0] != cluster.network ||
	    !ipv4[1] || ipv4[1] > vb_settings()->devices || node > cluster.node_count)
		return 0;
	/* A program in the cluster may have chosen a fabric of its own, which lacks the nodes. */
	if (vb_fabric && (node > atomic_load(&vb_fabric->records[VB_RECORD_NODE].count) ||
			  vb_node_record(node)->key.network != node))
		return 0;
	return node;
}

bool vb_cluster_interface(unsigned device, struct vb_interface *interface, struct vb_error *error)
{
	uint32_t address =
		htonl(vb_node_address(vb_cluster()->network, cluster.own_node, device + 1));
	/* As Linux would make it from the interface's MAC address, which is 02:00 and the above. */
	uint8_t link_local[16] = { 0xfe, 0x80, [11] = 0xff, 0xfe };

	*interface = (struct vb_interface){ .name = "lo", .mtu = ROCE_MTU, .count = 1 };
	if (cluster.network == VB_NETWORK_OF_NAMESPACES)
		snprintf(interface->name, sizeof(interface->name), "eth%u", device);
	interface->index = if_nametoindex(interface->name);
	vb_gid_from_ipv4(interface->addresses[0], address);
	link_local[10] = cluster.network;
	memcpy(link_local + 13, (const uint8_t *)&address + 1, 3);
	memcpy(interface->link_local, link_local, sizeof(link_local));
	return interface->index ||
	       vb_fail(error, ENODEV, "%s has no interface %s: give the cluster more --nics",
		       cluster.own_key.name, interface->name);
}

VB_EXPORT const char *verbena_node_name(void)
{
	return vb_cluster()->network == VB_NETWORK_OF_LOOPBACK ? cluster.own_key.name : NULL;
}

VB_EXPORT uint32_t verbena_node_address(const char *name)
{
	static const char suffix[] = "-rail";
	struct vb_error ignored;
	unsigned long rail = 1;

	if (!name || !verbena_node_name() || !vb_settings_init(&ignored))
		return 0;

	const char *end = strstr(name, suffix);
	uint32_t node = number_of(name, end ? (size_t)(end - name) : strlen(name));
	char *rest = "";

	if (end)
		rail = strtoul(end + strlen(suffix), &rest, 10);
	if (!node || *rest || !rail || rail > vb_settings()->devices)
		return 0;
	return vb_node_address(cluster.network, node, (uint32_t)rail);
}
