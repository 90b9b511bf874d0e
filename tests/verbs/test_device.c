/* What the device says about itself. */
#include "verbs/pair.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <ifaddrs.h>

static struct ibv_port_attr query_port(struct ibv_context *context)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(context, PORT, &port), 0);
	return port;
}

static bool is_local_address(const uint8_t *address)
{
	struct ifaddrs *all = NULL;
	bool found = false;

	REQUIRE(getifaddrs(&all) == 0);
	for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
		const struct sockaddr_in *ip = (const void *)one->ifa_addr;

		if (ip && ip->sin_family == AF_INET && memcmp(&ip->sin_addr, address, 4) == 0)
			found = true;
	}
	freeifaddrs(all);
	return found;
}

TEST(the_list_holds_one_channel_adapter)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	REQUIRE(devices && count == 1);
	assert_null(devices[1]);
	assert_string_equal(ibv_get_device_name(devices[0]), "verbena0");
	assert_int_equal(devices[0]->node_type, IBV_NODE_CA);
	assert_int_equal(devices[0]->transport_type, IBV_TRANSPORT_IB);
	ibv_free_device_list(devices);
}

TEST(the_count_of_devices_is_optional)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	REQUIRE(devices && devices[0]);
	ibv_free_device_list(devices);
}

TEST(an_open_device_outlives_its_list)
{
	struct ibv_context *context = open_device(0);

	assert_string_equal(ibv_get_device_name(context->device), "verbena0");
	assert_int_equal(ibv_get_device_guid(context->device), device_limits(context).node_guid);
}

TEST(the_device_has_an_identity)
{
	struct ibv_context *context = open_device(0);
	struct ibv_device_attr device = device_limits(context);

	assert_true(device.node_guid && device.sys_image_guid && device.vendor_id);
	assert_true(device.fw_ver[0]);
	assert_int_equal(device.phys_port_cnt, 1);
	assert_int_equal(device.atomic_cap, IBV_ATOMIC_HCA);
	assert_true(context->num_comp_vectors >= 1);
}

TEST(the_extended_query_agrees_with_the_plain_one)
{
	struct ibv_context *context = open_device(0);
	struct ibv_device_attr plain = device_limits(context);
	struct ibv_device_attr_ex extended = { 0 };

	assert_int_equal(ibv_query_device_ex(context, NULL, &extended), 0);
	assert_int_equal(extended.orig_attr.node_guid, plain.node_guid);
	assert_int_equal(extended.orig_attr.max_qp_wr, plain.max_qp_wr);
	assert_int_equal(extended.orig_attr.device_cap_flags, plain.device_cap_flags);
}

TEST(the_port_is_active_ethernet)
{
	struct ibv_port_attr port = query_port(open_device(0));

	assert_int_equal(port.state, IBV_PORT_ACTIVE);
	assert_int_equal(port.link_layer, IBV_LINK_LAYER_ETHERNET);
	assert_int_equal(port.max_mtu, IBV_MTU_4096);
	assert_int_equal(port.active_mtu, IBV_MTU_4096);
	assert_int_equal(port.lid, 0);
	assert_true(port.active_speed && port.active_width && port.max_msg_sz);
	assert_true(port.flags & IBV_QPF_GRH_REQUIRED);
}

TEST(other_ports_do_not_exist)
{
	struct ibv_context *context = open_device(0);
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	for (uint8_t number = 0; number <= 2; number += 2) {
		assert_int_equal(ibv_query_port(context, number, &port), EINVAL);
		assert_int_not_equal(ibv_query_gid(context, number, 0, &gid), 0);
		assert_int_not_equal(ibv_query_pkey(context, number, 0, &pkey), 0);
	}
}

TEST(the_first_gid_is_a_local_ipv4_address_for_roce_v2)
{
	struct ibv_context *context = open_device(0);
	union ibv_gid gid = local_gid(context);
	struct ibv_gid_entry entry;

	expect_filled(gid.raw, 10, 0);
	expect_filled(gid.raw + 10, 2, 0xff);
	assert_true(gid.raw[12] == IN_LOOPBACKNET || is_local_address(gid.raw + 12));
	assert_int_equal(ibv_query_gid_ex(context, PORT, 0, &entry, 0), 0);
	assert_memory_equal(&entry.gid, &gid, sizeof(gid));
	assert_int_equal(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
	assert_int_equal(entry.port_num, PORT);
}

TEST(the_gid_table_lists_exactly_the_entries_in_use)
{
	struct ibv_context *context = open_device(0);
	int length = query_port(context).gid_tbl_len;
	struct ibv_gid_entry *table = heap_memory((size_t)length * sizeof(*table));
	ssize_t listed = ibv_query_gid_table(context, table, (size_t)length, 0);
	ssize_t used = 0;
	struct ibv_gid_entry entry;
	union ibv_gid gid;

	for (int index = 0; index < length; index++) {
		int error = ibv_query_gid_ex(context, PORT, (uint32_t)index, &entry, 0);

		assert_int_equal(ibv_query_gid(context, PORT, index, &gid), 0);
		if (error) {
			assert_int_equal(error, ENODATA);
			expect_filled(&gid, sizeof(gid), 0);
		} else {
			assert_memory_equal(&table[used++], &entry, sizeof(entry));
		}
	}
	assert_int_equal(listed, used);
	assert_int_equal(ibv_query_gid_ex(context, PORT, (uint32_t)length, &entry, 0), EINVAL);
	assert_int_not_equal(ibv_query_gid(context, PORT, length, &gid), 0);
	assert_int_equal(ibv_query_gid_table(context, table, 0, 0), -EINVAL);
}

TEST(the_default_partition_key_comes_first)
{
	struct ibv_context *context = open_device(0);
	__be16 pkey = 0;

	assert_int_equal(ibv_query_pkey(context, PORT, 0, &pkey), 0);
	assert_int_equal(pkey, 0xffff);
	assert_int_equal(ibv_get_pkey_index(context, PORT, pkey), 0);
	assert_int_not_equal(ibv_query_pkey(context, PORT, query_port(context).pkey_tbl_len, &pkey),
			     0);
}

TEST(descriptors_are_closed_on_exec)
{
	struct endpoint *endpoint = ENDPOINT(.channel = true);

	assert_int_equal(fcntl(endpoint->context->cmd_fd, F_GETFD), FD_CLOEXEC);
	assert_int_equal(fcntl(endpoint->context->async_fd, F_GETFD), FD_CLOEXEC);
	assert_int_equal(fcntl(endpoint->channel->fd, F_GETFD), FD_CLOEXEC);
}

TEST(rates_convert_both_ways)
{
	assert_int_equal(ibv_rate_to_mult(IBV_RATE_10_GBPS), 4);
	assert_int_equal(mult_to_ibv_rate(4), IBV_RATE_10_GBPS);
	assert_int_equal(ibv_rate_to_mbps(IBV_RATE_100_GBPS), 103125);
	assert_int_equal(mbps_to_ibv_rate(103125), IBV_RATE_100_GBPS);
}

TEST(every_status_has_a_name_of_its_own)
{
	const char *unknown = ibv_wc_status_str((enum ibv_wc_status)1000);

	for (enum ibv_wc_status one = 0; one <= IBV_WC_TM_RNDV_INCOMPLETE; one++) {
		assert_string_not_equal(ibv_wc_status_str(one), unknown);
		for (enum ibv_wc_status other = 0; other < one; other++)
			assert_string_not_equal(ibv_wc_status_str(one), ibv_wc_status_str(other));
	}
}

TEST(an_opcode_has_a_name)
{
	const char *(*name_of)(enum ibv_wr_opcode) = dlsym(RTLD_DEFAULT, "ibv_wr_opcode_str");

	REQUIRE(name_of);
	assert_string_equal(name_of(IBV_WR_RDMA_READ), "rdma-read");
	assert_string_equal(name_of((enum ibv_wr_opcode)1000), "unknown");
}
