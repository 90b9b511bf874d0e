/* Opens the host's UDP socket, and sends and receives batches of packets on it. */
#include "link/roce/socket.h"

#include <errno.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/address.h"
#include "base/ordering.h"
#include "fabric/cluster.h"
#include "fabric/hardware.h"

enum {
	/* The kernel grants less, unless net.core.rmem_max has been raised. */
	BUFFER_BYTES = 4 << 20,
	BUFFER_COST_OF_PACKET = 512,
};

struct control {
	_Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
					   5 * CMSG_SPACE(sizeof(struct in_pktinfo))];
};

static int fd_of(const struct vb_socket *socket)
{
	return vb_descriptor_number(socket->descriptor);
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

/* In the socket's family: an IPv6 socket takes IPv4 addresses in their mapped form. */
static socklen_t name_address(int family, const uint8_t gid[16], uint16_t port, unsigned scope,
			      struct sockaddr_storage *storage)
{
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6,
				     .sin6_port = htons(port),
				     .sin6_scope_id = scope };

	if (family == AF_INET)
		return vb_gid_to_sockaddr(gid, port, storage);
	memcpy(&ipv6.sin6_addr, gid, sizeof(ipv6.sin6_addr));
	memcpy(storage, &ipv6, sizeof(ipv6));
	return sizeof(ipv6);
}

/* With several interfaces it is bound to none, and vb_socket_receive() drops what others bring. */
static int open_on(const struct vb_interface *interface, unsigned count, int *family)
{
	int fd =
		interface ? socket(*family = AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
			  : -1;

	if (fd < 0)
		fd = socket(*family = AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || !interface)
		return fd;
	set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	/* Before Linux 5.7 this needs root. Packets for other addresses are dropped in any case. */
	if (count == 1)
		setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface->name,
			   sizeof(interface->name));
	return fd;
}

static void configure(int fd, int family)
{
	set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	/* RoCE relies on its ICRC, so Soft-RoCE and cards send no UDP checksum, even over IPv6. */
	set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
	set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	/* IPv6's option covers both kinds of packet. */
	set_option(fd, IPPROTO_IP, IP_PKTINFO, family == AF_INET);
	set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
	set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
	/* For the ECN bits. */
	set_option(fd, IPPROTO_IP, IP_RECVTOS, 1);
	set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
}

void vb_socket_report_whole_routes(const struct vb_socket *socket)
{
	set_option(fd_of(socket), IPPROTO_IP, IP_RECVTTL, 1);
	set_option(fd_of(socket), IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1);
}

/* Any user of the machine could otherwise send to a loopback port. */
static bool hear_only_itself(int fd)
{
	struct sockaddr_storage own;
	socklen_t size = sizeof(own);

	return !getsockname(fd, (struct sockaddr *)&own, &size) &&
	       !connect(fd, (struct sockaddr *)&own, size);
}

/*
 * A cluster's socket has many addresses, so it cannot be connected to its own. It takes only what
 * comes over loopback, and vb_socket_receive() only what comes from its own port.
 */
static int bind_for_cluster(struct vb_error *error)
{
	const struct sockaddr_in any = { .sin_family = AF_INET };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	configure(fd, AF_INET);
	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof("lo")) &&
	    !bind(fd, (const struct sockaddr *)&any, sizeof(any)))
		return fd;
	vb_fail(error, errno, "cannot bind a UDP port to loopback, which needs Linux 5.7: %m");
	if (fd >= 0)
		close(fd);
	return -1;
}

int vb_socket_bind(const struct vb_interfaces *interfaces, struct vb_error *error)
{
	if (vb_in_cluster())
		return bind_for_cluster(error);

	const struct vb_interface *interface = interfaces ? interfaces->list : NULL;
	const char *where = interfaces && interfaces->count == 1 ? interface->name : "this host";
	struct sockaddr_storage address;
	uint8_t gid[16] = { 0 };
	int family;
	int fd = open_on(interface, interfaces ? interfaces->count : 0, &family);

	if (fd < 0) {
		vb_fail(error, errno, "cannot open a UDP socket: %m");
		return -1;
	}
	configure(fd, family);
	if (family == AF_INET)
		vb_gid_from_ipv4(gid, htonl(interface ? INADDR_ANY : INADDR_LOOPBACK));
	if (!bind(fd, (struct sockaddr *)&address,
		  name_address(family, gid, interface ? VB_ROCE_PORT : 0, 0, &address)) &&
	    (interface || hear_only_itself(fd)))
		return fd;
	if (!interface)
		vb_fail(error, errno, "cannot bind a UDP port on loopback, which may be down: %m");
	else if (errno == EADDRINUSE)
		vb_fail(error, errno,
			"UDP port %d on %s is in use, by another fabric, Soft-RoCE or another "
			"program, or by a run with another set of --netdev flags",
			VB_ROCE_PORT, where);
	else
		vb_fail(error, errno, "cannot bind UDP port %d on %s: %m", VB_ROCE_PORT, where);
	close(fd);
	return -1;
}

void vb_socket_adopt(struct vb_socket *socket, struct vb_descriptor descriptor,
		     const struct vb_interfaces *interfaces, bool is_loopback)
{
	struct sockaddr_in6 address = { 0 };
	socklen_t size = sizeof(address);

	getsockname(vb_descriptor_number(descriptor), (struct sockaddr *)&address, &size);
	*socket = (struct vb_socket){ descriptor,  interfaces,		interfaces->list,
				      is_loopback, address.sin6_family, ntohs(address.sin6_port),
				      true };
}

unsigned vb_socket_send_window(const struct vb_socket *socket)
{
	int bytes = 0;
	socklen_t size = sizeof(bytes);

	getsockopt(fd_of(socket), SOL_SOCKET, SO_RCVBUF, &bytes, &size);

	unsigned packets =
		(unsigned)bytes / 4 * 3 / (socket->interface->mtu + BUFFER_COST_OF_PACKET);

	return VB_MIN(VB_MAX(packets, 16), 256);
}

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	const struct cmsghdr header = { .cmsg_len = CMSG_LEN(size),
					.cmsg_level = level,
					.cmsg_type = type };
	char *end = (char *)message->msg_control + message->msg_controllen;

	memcpy(end, &header, sizeof(header));
	memcpy(end + CMSG_LEN(0), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

/* The index of the interface that a packet leaves by; 0 if it stays on this host. */
static unsigned way_out(const struct vb_socket *socket, const struct vb_route *route)
{
	const struct vb_interfaces *served = socket->interfaces;
	const struct vb_interface *from = NULL;

	if (served->count == 1)
		return socket->interface->index;
	for (const struct vb_interface *each = served->list; each < served->list + served->count;
	     each++) {
		if (vb_interface_has(each, route->source))
			from = each;
		else if (vb_interface_has(each, route->destination))
			return 0;
	}
	if (from)
		return from->index;

	/* The address is newer than the list. */
	const struct vb_port_record *port = vb_port_with_gid(0, route->source);

	return port ? port->key.interface : socket->interface->index;
}

static void describe_route(const struct vb_socket *socket, const struct vb_route *route,
			   struct msghdr *message)
{
	bool ipv4 = vb_gid_is_ipv4(route->destination);
	int hop_limit = vb_route_hop_limit(route);
	int traffic_class = route->traffic_class;
	struct in6_pktinfo source6 = { .ipi6_ifindex = way_out(socket, route) };
	struct in_pktinfo source4 = { .ipi_ifindex = (int)source6.ipi6_ifindex };

	add_control(message, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_TTL : IPV6_HOPLIMIT,
		    &hop_limit, sizeof(hop_limit));
	if (traffic_class)
		add_control(message, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_TOS : IPV6_TCLASS,
			    &traffic_class, sizeof(traffic_class));
	if (socket->is_loopback && !vb_in_cluster())
		return;
	memcpy(&source4.ipi_spec_dst, route->source + VB_IPV4_IN_GID, sizeof(source4.ipi_spec_dst));
	if (socket->is_loopback) {
		source4.ipi_ifindex = 0;
		*(uint8_t *)&source4.ipi_spec_dst = VB_NETWORK_OF_LOOPBACK;
	}
	memcpy(&source6.ipi6_addr, route->source, sizeof(source6.ipi6_addr));
	if (ipv4)
		add_control(message, IPPROTO_IP, IP_PKTINFO, &source4, sizeof(source4));
	else
		add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &source6, sizeof(source6));
}

/* On loopback there is no IP header to say which group a packet is for, so that follows it. */
static bool names_its_group(const struct vb_socket *socket, const uint8_t *packet, size_t size)
{
	const size_t qpn_at = 5;

	return socket->is_loopback && size >= VB_BTH_SIZE + sizeof(struct in6_addr) &&
	       !memcmp(packet + qpn_at, "\xff\xff\xff", 3);
}

/* What a message's header points to. */
struct attachments {
	struct iovec parts[2];
	struct control control;
	struct sockaddr_storage address;
};

static void describe_batch(const struct vb_socket *socket, const struct vb_batch_of_packets *batch,
			   struct msghdr *message, struct attachments *attached)
{
	const struct vb_route *route = &batch->route;
	uint16_t segment = (uint16_t)batch->segment;
	uint8_t loopback[16];

	*attached = (struct attachments){
		.parts = { { batch->bytes, batch->size },
			   { (void *)route->destination, sizeof(route->destination) } },
	};
	*message = (struct msghdr){
		.msg_name = &attached->address,
		.msg_iov = attached->parts,
		.msg_iovlen = 1 + names_its_group(socket, batch->bytes, batch->size),
		.msg_control = &attached->control,
	};
	vb_gid_from_ipv4(loopback, htonl(INADDR_LOOPBACK));
	if (vb_cluster_node_at(route->destination)) {
		memcpy(loopback, route->destination, sizeof(loopback));
		loopback[VB_IPV4_IN_GID] = VB_NETWORK_OF_LOOPBACK;
	}
	message->msg_namelen =
		name_address(socket->family, socket->is_loopback ? loopback : route->destination,
			     socket->port, way_out(socket, route), &attached->address);
	describe_route(socket, route, message);
	if (segment < batch->size)
		add_control(message, IPPROTO_UDP, UDP_SEGMENT, &segment, sizeof(segment));
}

static bool leads_somewhere(const struct vb_socket *socket, const struct vb_route *route)
{
	return !socket->is_loopback || vb_gid_is_multicast(route->destination) ||
	       vb_cluster_node_at(route->destination) ||
	       !memcmp(route->source, route->destination, sizeof(route->source));
}

void vb_socket_send(struct vb_socket *socket, const struct vb_batch_of_packets *batches,
		    unsigned count)
{
	struct mmsghdr messages[VB_OUTBOX_BATCHES];
	struct attachments attached[VB_OUTBOX_BATCHES];
	bool is_segmented[VB_OUTBOX_BATCHES];
	unsigned ready = 0;

	for (const struct vb_batch_of_packets *batch = batches; batch < batches + count; batch++) {
		if (!leads_somewhere(socket, &batch->route))
			continue;
		describe_batch(socket, batch, &messages[ready].msg_hdr, &attached[ready]);
		is_segmented[ready++] = batch->size > batch->segment;
	}
	vb_note_sending(socket);
	for (unsigned done = 0; done < ready;) {
		/* Raw, because libc's is a cancellation point. */
		long sent = syscall(SYS_sendmmsg, fd_of(socket), &messages[done], ready - done, 0);

		/* A batch that is refused is lost, as its ICRCs count on segmentation's IP ids. */
		if (sent < 0 && errno == EIO && is_segmented[done])
			socket->segments = false;
		done += (unsigned)VB_MAX(sent, 1);
	}
}

/* Returns the index of the interface that the batch came by. */
static unsigned read_control(struct msghdr *message, struct vb_batch_of_packets *batch)
{
	unsigned interface = 0;
	struct vb_route *route = &batch->route;

	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		const unsigned char *data = CMSG_DATA(header);
		int level = header->cmsg_level;
		int type = header->cmsg_type;
		uint32_t value = 0;

		memcpy(&value, data, VB_MIN(sizeof(value), header->cmsg_len - CMSG_LEN(0)));
		if (level == IPPROTO_UDP && type == UDP_GRO && value) {
			batch->segment = value;
		} else if (level == IPPROTO_IP && type == IP_PKTINFO) {
			memcpy(&value, data + offsetof(struct in_pktinfo, ipi_addr), sizeof(value));
			vb_gid_from_ipv4(route->destination, value);
			memcpy(&interface, data + offsetof(struct in_pktinfo, ipi_ifindex),
			       sizeof(interface));
		} else if (level == IPPROTO_IPV6 && type == IPV6_PKTINFO) {
			memcpy(route->destination, data, sizeof(route->destination));
			memcpy(&interface, data + offsetof(struct in6_pktinfo, ipi6_ifindex),
			       sizeof(interface));
		} else if (type == (level == IPPROTO_IP ? IP_TOS : IPV6_TCLASS)) {
			route->traffic_class = (uint8_t)value;
		} else if (type == (level == IPPROTO_IP ? IP_TTL : IPV6_HOPLIMIT)) {
			route->hop_limit = (uint8_t)value;
		}
	}
	return interface;
}

static bool serves(const struct vb_socket *socket, unsigned interface)
{
	for (unsigned i = 0; i < socket->interfaces->count; i++) {
		if (socket->interfaces->list[i].index == interface)
			return true;
	}
	return false;
}

bool vb_socket_receive(const struct vb_socket *socket, struct vb_batch_of_packets *batch,
		       size_t room, uint16_t *source_port)
{
	struct vb_route *route = &batch->route;
	struct iovec body = { batch->bytes, room };
	struct sockaddr_in6 sender = { 0 };
	struct control control = { .room = { 0 } };
	struct msghdr message = { .msg_name = &sender,
				  .msg_namelen = sizeof(sender),
				  .msg_iov = &body,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	long size = syscall(SYS_recvmsg, fd_of(socket), &message, MSG_DONTWAIT);

	if (size < 0)
		return false;
	vb_note_received(socket);
	*route = (struct vb_route){ 0 };
	batch->size = batch->segment = (size_t)size;

	unsigned interface = read_control(&message, batch);

	vb_gid_from_sockaddr(route->source, (struct sockaddr *)&sender);
	*source_port = ntohs(sender.sin6_port);
	if (!socket->is_loopback)
		return socket->interfaces->count == 1 || serves(socket, interface);
	if (*source_port != socket->port)
		return false;
	*source_port = VB_ROCE_PORT;
	if (vb_in_cluster()) {
		route->source[VB_IPV4_IN_GID] = vb_cluster()->network;
		route->destination[VB_IPV4_IN_GID] = vb_cluster()->network;
	} else {
		memcpy(route->source, socket->interface->addresses[0], sizeof(route->source));
		memcpy(route->destination, route->source, sizeof(route->source));
	}
	if (names_its_group(socket, batch->bytes, batch->size)) {
		batch->segment = batch->size -= sizeof(route->destination);
		memcpy(route->destination, batch->bytes + batch->size, sizeof(route->destination));
	}
	return true;
}

bool vb_socket_has_input(const struct vb_socket *socket)
{
	struct pollfd entry = { .fd = fd_of(socket), .events = POLLIN };

	return syscall(SYS_ppoll, &entry, 1, &(struct timespec){ 0 }, NULL, 0) > 0;
}

/* The source of the kernel's route, through the interface if `count` is 1 and otherwise any. */
static bool ask_for_source(const struct vb_interface *interface, unsigned count,
			   const uint8_t address[16], uint8_t source[16])
{
	struct sockaddr_storage name;
	socklen_t size = sizeof(name);
	int family;
	int fd = open_on(interface, count, &family);

	if (fd < 0)
		return false;

	bool routed =
		!connect(fd, (struct sockaddr *)&name,
			 name_address(family, address, VB_ROCE_PORT, interface->index, &name)) &&
		!getsockname(fd, (struct sockaddr *)&name, &size) &&
		vb_gid_from_sockaddr(source, (struct sockaddr *)&name);

	close(fd);
	return routed;
}

bool vb_socket_find_source(const struct vb_socket *socket, const uint8_t address[16],
			   uint8_t source[16])
{
	const struct vb_interfaces *served = socket->interfaces;

	if (socket->is_loopback)
		return false;
	if (served->count > 1 && ask_for_source(served->list, served->count, address, source) &&
	    vb_port_with_gid(0, source) &&
	    serves(socket, vb_port_with_gid(0, source)->key.interface))
		return true;
	for (unsigned i = 0; i < served->count; i++) {
		if (ask_for_source(&served->list[i], 1, address, source))
			return true;
	}
	return false;
}

int vb_socket_set_membership(const struct vb_socket *socket, const uint8_t group[16], bool member)
{
	for (unsigned i = 0; !socket->is_loopback && i < socket->interfaces->count; i++) {
		struct group_req request = { .gr_interface = socket->interfaces->list[i].index };

		vb_gid_to_sockaddr(group, 0, &request.gr_group);
		/*
		 * EADDRINUSE means that another process of the host has already joined the group.
		 */
		if (setsockopt(fd_of(socket), vb_gid_is_ipv4(group) ? IPPROTO_IP : IPPROTO_IPV6,
			       member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP, &request,
			       sizeof(request)) &&
		    errno != EADDRINUSE)
			return errno == ENOBUFS ? ENOMEM : errno;
	}
	return 0;
}

void vb_socket_loop_multicast(const struct vb_socket *socket, bool loop)
{
	set_option(fd_of(socket), IPPROTO_IP, IP_MULTICAST_LOOP, loop);
	set_option(fd_of(socket), IPPROTO_IPV6, IPV6_MULTICAST_LOOP, loop);
}
