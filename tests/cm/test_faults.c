/* What injected faults mean to the connection manager. */
#include "cm/cm.h"
#include "support/faults.h"

TEST(a_failed_call_can_be_made_again)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	inject("fail:verb=rdma_bind_addr,nth=1,errno=EACCES");
	expect_errno(try_bind(id, local_host(), 0), EACCES);
	expect_ok(try_bind(id, local_host(), 0));
}

TEST(no_address_resolves_while_the_port_is_down)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	inject("port-down");
	expect_ok(try_resolve(id, local_host(), port_of(listener)));
	expect_cm_event(id->channel, RDMA_CM_EVENT_ADDR_ERROR);
	inject("port-up");
	expect_service(listener, local_host());
}

TEST(a_new_connection_follows_its_gid_to_another_index)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());

	inject("gid-change");

	struct connection connection = expect_service(listener, local_host());

	assert_int_not_equal(query_qp(connection.client.id->qp).ah_attr.grh.sgid_index, GID_INDEX);
}

TEST(a_dead_device_is_removed_from_its_ids_and_serves_new_ones)
{
	struct connection old = established();

	inject("device-fatal");
	expect_cm_event(old.listener->channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
	expect_cm_event(old.client.id->channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
	expect_cm_event(old.server.id->channel, RDMA_CM_EVENT_DEVICE_REMOVAL);

	struct connection fresh =
		expect_service(listen_on(RDMA_PS_TCP, local_host()), local_host());

	assert_ptr_not_equal(fresh.client.id->verbs, old.client.id->verbs);
}
