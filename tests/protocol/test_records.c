/*
 * The fabric's hardware records, routing, and each device's QP numbers. A process reads its profile
 * once, so every device here is opened in a peer.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fabric/hosts.h"
#include "link/management.h"
#include "object/route.h"
#include "protocol/rig.h"
#include "provider/context.h"

#define LIKE_CARDS "link_layer = infiniband\nfirst_qp_num = 256"
#define ONE_ADDRESS "first_qp_num = 256"

/* A test whose body runs in a process with four devices of this profile. */
#define TEST_ON(profile, name)                                                   \
	static void name##_body(void);                                           \
	static void name##_peer(struct peer *parent VB_UNUSED, const void *text) \
	{                                                                        \
		use_profile(text);                                               \
		name##_body();                                                   \
	}                                                                        \
	TEST(name)                                                               \
	{                                                                        \
		peer_join(peer_start(name##_peer, profile));                     \
	}                                                                        \
	static void name##_body(void)

static void use_profile(const char *text)
{
	int file = memfd_create("profile", 0);
	char path[32], fabric[32];

	REQUIRE(write(file, text, strlen(text)) == (ssize_t)strlen(text));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	snprintf(fabric, sizeof(fabric), "records-%d", getppid());
	REQUIRE(!setenv("VERBENA_PROFILE", path, 1) && !setenv("VERBENA_DEVICES", "4", 1) &&
		!setenv("VERBENA_FABRIC", fabric, 1));
}

static struct vb_port_record *port_of(const struct endpoint *endpoint)
{
	return vb_first_port(vb_arena_of(endpoint->context));
}

static void connect_one_way(struct endpoint *from, const struct endpoint *to)
{
	aim_at(from, endpoint_address(to));
	from->attr.ah_attr.dlid = port_of(to)->key.lid;
	move_to(from, IBV_QPS_RTS);
}

TEST_ON(LIKE_CARDS, like_devices_have_the_same_numbers_and_get_only_their_own_messages)
{
	struct endpoint *ends[4];

	for (int i = 0; i < 4; i++) {
		ends[i] = ENDPOINT(.device = i);
		assert_int_equal(ends[i]->qp->qp_num, 256);
	}
	for (int i = 0; i < 4; i++)
		connect_one_way(ends[i], ends[i ^ 1]);
	for (int i = 0; i < 4; i++) {
		expect_delivery(ends[i], ends[i ^ 1]);
		post_receive(ends[i ^ 1], 8);
		post_op(ends[i], IBV_WR_SEND, 8);
		assert_int_equal(expect_receive(ends[i ^ 1], IBV_WC_SUCCESS).qp_num, 256);
		assert_int_equal(expect_send(ends[i], IBV_WC_SUCCESS).qp_num, 256);
	}
}

TEST_ON(LIKE_CARDS, a_stranger_with_the_peers_number_is_not_taken_for_it)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT(.device = 1);
	struct endpoint *stranger = ENDPOINT(.device = 2);

	stranger->attr.sq_psn = a->attr.sq_psn;
	give_up_quickly(stranger);
	connect_one_way(b, a);
	connect_one_way(stranger, b);
	post_receive(b, 8);
	post_op(stranger, IBV_WR_SEND, 8);
	expect_send(stranger, IBV_WC_RETRY_EXC_ERR);
	expect_no_completion(b->recv_cq);
}

TEST_ON(ONE_ADDRESS, devices_that_share_a_gid_never_share_a_number)
{
	static bool is_used[VB_COUNTED_QPNS];
	struct endpoint *ends[] = { ENDPOINT(), ENDPOINT(.device = 1) };

	/* Enough for both devices to outgrow their first span. */
	for (int i = 0; i < 1200; i++) {
		const struct endpoint *end = ends[i % 2];
		struct ibv_qp_init_attr init = { .send_cq = end->send_cq,
						 .recv_cq = end->recv_cq,
						 .qp_type = IBV_QPT_RC };
		uint32_t qpn = own_qp(ibv_create_qp(end->pd, &init))->qp_num;

		assert_in_range(qpn, 258, VB_COUNTED_QPNS - 1);
		assert_false(is_used[qpn]);
		is_used[qpn] = true;
	}
	connect_pair(ends[0], ends[1]);
	expect_delivery(ends[0], ends[1]);
}

TEST_ON(ONE_ADDRESS, a_counted_qp_does_not_answer_to_its_fabric_wide_number)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();
	struct address wrong = endpoint_address(b);

	wrong.qpn = record_of(b)->object.number;
	give_up_quickly(a);
	connect_to(a, wrong);
	connect_to(b, endpoint_address(a));
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
}

TEST_ON("", a_ports_state_is_the_same_in_every_context)
{
	struct endpoint *a = ENDPOINT(), *twin = ENDPOINT(), *other = ENDPOINT(.device = 1);
	struct ibv_port_attr attr;

	give_up_quickly(other);
	connect_pair(other, twin);
	expect_delivery(other, twin);
	vb_port_set_down(port_of(a), true);
	REQUIRE(!ibv_query_port(twin->context, PORT, &attr));
	assert_int_equal(attr.state, IBV_PORT_DOWN);
	REQUIRE(!ibv_query_port(other->context, PORT, &attr));
	assert_int_equal(attr.state, IBV_PORT_ACTIVE);
	post_op(other, IBV_WR_RDMA_WRITE, 8);
	expect_send(other, IBV_WC_RETRY_EXC_ERR);
}

TEST_ON("", a_cut_rail_stops_its_requests_and_no_others)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();
	struct endpoint *c = ENDPOINT(.device = 1), *d = ENDPOINT(.device = 1);

	give_up_quickly(a);
	connect_pair(a, b);
	connect_pair(c, d);
	for (int i = 0; i < 3; i++)
		expect_delivery(a, b);
	REQUIRE(vb_path_set((struct vb_path_key){ .to_node = vb_host_id(), .rail = 1 },
			    (struct vb_path_conditions){ .is_cut = true }));
	post_receive(b, 8);
	post_op(a, IBV_WR_SEND, 8);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
	expect_no_completion(b->recv_cq);
	expect_delivery(c, d);
}

TEST_ON("", a_route_adds_up_the_paths_that_cover_it)
{
	struct endpoint *a = ENDPOINT();
	struct address own = endpoint_address(a);
	uint32_t node = vb_host_id();

	REQUIRE(vb_path_set((struct vb_path_key){ .from_node = node },
			    (struct vb_path_conditions){ .latency = 5, .bits_per_second = 900 }));
	REQUIRE(vb_path_set((struct vb_path_key){ .to_node = node, .rail = 1 },
			    (struct vb_path_conditions){ .latency = 7, .bits_per_second = 800 }));
	REQUIRE(vb_path_set((struct vb_path_key){ .to_node = node + 1 },
			    (struct vb_path_conditions){ .is_cut = true }));

	struct vb_way way = vb_route_find(
		port_of(a), (struct vb_route_target){ .gid = own.gid.raw, .qpn = own.qpn });

	assert_true(way.by_memory && !way.by_wire && !way.conditions.is_cut);
	assert_int_equal(way.conditions.latency, 12);
	assert_int_equal(way.conditions.bits_per_second, 800);
}

static void ignore_message(const struct vb_cm_peer *sender VB_UNUSED,
			   const struct vb_mad *mad VB_UNUSED)
{
}

TEST_ON("", the_connection_manager_takes_the_device_that_has_the_address)
{
	static const char *const addresses[] = { "::ffff:192.0.2.1", "::ffff:198.51.100.1" };
	uint32_t ports[VB_PROCESS_PORTS] = { 0 };
	struct vb_cm_peer peer;
	uint8_t source[16];

	open_device(0);
	for (uint32_t i = 0; i < VB_COUNT(addresses); i++) {
		struct vb_port_key port = { .number = PORT };

		REQUIRE(inet_pton(AF_INET6, addresses[i], port.first_gids.gids) == 1);
		ports[i] = vb_hardware_enter(&(struct vb_device_key){ .index = i }, &port);
	}
	REQUIRE(!vb_management_attach(ports, ignore_message));
	for (uint32_t i = 0; i < VB_COUNT(addresses); i++) {
		const uint8_t *gid = vb_port_address(vb_port_record(ports[i]));

		assert_true(vb_management_locate(gid, &peer, source));
		assert_int_equal(peer.port, i);
		assert_memory_equal(peer.gid, gid, sizeof(peer.gid));
	}
}

enum {
	NODES = 250,
	RIVALS = 3
};

static void add_nodes(struct peer *parent, const void *argument VB_UNUSED)
{
	uint32_t ids[NODES];

	use_profile("");
	open_device(0);
	peer_sync(parent);
	for (int i = 0; i < NODES; i++) {
		struct vb_node_key key = { 0 };

		snprintf(key.name, sizeof(key.name), "node%d", i);
		ids[i] = vb_hardware_obtain(VB_RECORD_NODE, &key);
		assert_string_equal(vb_node_record(ids[i])->key.name, key.name);
	}
	peer_send(parent, ids, sizeof(ids));
	peer_linger(parent);
}

TEST(processes_that_add_the_same_nodes_at_once_get_the_same_records)
{
	struct peer *rivals[RIVALS];
	uint32_t ids[RIVALS][NODES];

	for (int i = 0; i < RIVALS; i++)
		rivals[i] = peer_start(add_nodes, NULL);
	for (int i = 0; i < RIVALS; i++)
		peer_sync(rivals[i]);
	for (int i = 0; i < RIVALS; i++) {
		peer_receive(rivals[i], ids[i], sizeof(ids[i]));
		assert_memory_equal(ids[i], ids[0], sizeof(ids[i]));
	}
}
