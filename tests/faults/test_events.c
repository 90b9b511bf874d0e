/* port-down, port-up, gid-change, cq-overrun and device-fatal. */
#include "faults/link.h"

static enum ibv_port_state port_state(struct ibv_context *context)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(context, PORT, &port), 0);
	return port.state;
}

static void expect_port_event(struct link link, enum ibv_event_type type)
{
	assert_int_equal(expect_event(link.a->context, type).element.port_num, PORT);
	assert_int_equal(expect_event(link.b->context, type).element.port_num, PORT);
}

static void reconnect(struct link link)
{
	move_to(link.a, IBV_QPS_RESET);
	move_to(link.b, IBV_QPS_RESET);
	link.a->attr.timeout = link.b->attr.timeout = default_attributes.timeout;
	connect_pair(link.a, link.b);
}

TEST(a_port_goes_down_under_traffic_and_comes_back)
{
	struct link busy = LINK(), idle = patient_link(17);

	inject("port-down:nth=3");
	expect_write(busy.a, IBV_WC_SUCCESS);
	expect_write(busy.a, IBV_WC_SUCCESS);
	expect_write(busy.a, IBV_WC_RETRY_EXC_ERR);
	expect_port_event(busy, IBV_EVENT_PORT_ERR);
	assert_int_equal(port_state(busy.a->context), IBV_PORT_DOWN);
	assert_int_equal(port_state(open_device(0)), IBV_PORT_DOWN);

	inject("port-up");
	expect_port_event(busy, IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(port_state(busy.a->context), IBV_PORT_ACTIVE);
	expect_delivery(idle.a, idle.b);
	expect_state(busy.a, IBV_QPS_ERR);
	reconnect(busy);
	expect_delivery(busy.a, busy.b);
}

TEST(a_request_outlasts_a_short_outage)
{
	struct link link = patient_link(20);

	inject("port-down");
	post_op(link.a, IBV_WR_RDMA_WRITE, 8);
	expect_no_completion(link.a->send_cq);
	inject("port-up:after=10ms");
	expect_send(link.a, IBV_WC_SUCCESS);
}

TEST(a_datagram_is_lost_while_the_port_is_down)
{
	struct link link = LINK(.type = IBV_QPT_UD);

	inject("port-down");
	post_receive(link.b, 8);
	post_op(link.a, IBV_WR_SEND, 8);
	expect_send(link.a, IBV_WC_SUCCESS);
	inject("port-up");
	expect_no_completion(link.b->recv_cq);
}

TEST(a_port_changes_once_and_only_on_its_device)
{
	struct ibv_context *context = open_device(0);

	inject("port-up port-down:device=verbena1");
	expect_no_event(context);
	inject("port-down port-down");
	expect_event(context, IBV_EVENT_PORT_ERR);
	expect_no_event(context);
}

static int index_of(struct ibv_context *context, union ibv_gid gid)
{
	struct ibv_gid_entry entries[16];
	ssize_t count = ibv_query_gid_table(context, entries, COUNT_OF(entries), 0);

	while (count-- > 0 && memcmp(entries[count].gid.raw, gid.raw, sizeof(gid.raw)) != 0)
		;
	REQUIRE(count >= 0);
	return (int)entries[count].gid_index;
}

TEST(a_port_returns_with_its_gid_at_another_index)
{
	struct link link = LINK();
	union ibv_gid gid = local_gid(link.a->context);
	struct ibv_ah_attr route = route_to(gid);
	struct ibv_gid_entry entry;

	inject("port-down gid-change port-up");
	expect_port_event(link, IBV_EVENT_PORT_ERR);
	expect_port_event(link, IBV_EVENT_GID_CHANGE);
	expect_port_event(link, IBV_EVENT_PORT_ACTIVE);

	int index = index_of(link.a->context, gid);

	assert_int_not_equal(index, GID_INDEX);
	assert_int_equal(index_of(open_device(0), gid), index);
	assert_int_equal(ibv_query_gid_ex(link.a->context, PORT, GID_INDEX, &entry, 0), ENODATA);
	assert_null(ibv_create_ah(link.a->pd, &route));
	expect_write(link.a, IBV_WC_RETRY_EXC_ERR);

	for (int side = 0; side < 2; side++) {
		struct endpoint *endpoint = side ? link.a : link.b;

		move_to(endpoint, IBV_QPS_RESET);
		endpoint->attr.timeout = default_attributes.timeout;
		endpoint->attr.ah_attr.grh.sgid_index = (uint8_t)index;
		move_to(endpoint, IBV_QPS_RTS);
	}
	expect_delivery(link.a, link.b);
}

TEST(an_overrun_ends_the_cq_and_its_qps)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq *cq = make_cq(context, 64);
	struct link link = link_between(ENDPOINT(.context = context, .send_cq = cq, .recv_cq = cq),
					ENDPOINT());
	struct ibv_wc wc;

	inject("cq-overrun:qp=%u", link.a->qp->qp_num);
	assert_ptr_equal(expect_event(context, IBV_EVENT_CQ_ERR).element.cq, cq);
	assert_ptr_equal(expect_event(context, IBV_EVENT_QP_FATAL).element.qp, link.a->qp);
	assert_true(ibv_poll_cq(cq, 1, &wc) < 0);
	expect_state(link.a, IBV_QPS_ERR);
	expect_no_event(link.b->context);
	inject("cq-overrun");
	expect_event(link.b->context, IBV_EVENT_CQ_ERR);
}

TEST(a_dead_device_flushes_its_work_and_can_be_opened_again)
{
	struct link link = LINK();
	struct ibv_port_attr port;

	post_receive(link.b, 8);
	inject("device-fatal:opcode=write");
	expect_write(link.a, IBV_WC_WR_FLUSH_ERR);
	expect_event(link.a->context, IBV_EVENT_DEVICE_FATAL);
	expect_event(link.b->context, IBV_EVENT_DEVICE_FATAL);
	expect_receive(link.b, IBV_WC_WR_FLUSH_ERR);
	expect_refusal(ibv_alloc_pd(link.a->context), EIO);
	assert_int_equal(ibv_query_port(link.a->context, PORT, &port), EIO);
	assert_int_equal(try_modify(link.a, IBV_QPS_RESET, IBV_QP_STATE), 0);
	assert_int_equal(try_modify(link.a, IBV_QPS_INIT, required_mask(IBV_QPT_RC, IBV_QPS_INIT)),
			 EIO);

	struct link fresh = patient_link(17);

	expect_delivery(fresh.a, fresh.b);
}
