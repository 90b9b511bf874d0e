/* UD: address handles, the GRH, queue keys and multicast. */
#include "verbs/pair.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum {
	MULTICAST_QPN = 0xffffff,
	/* UDP, BTH, DETH and ICRC. */
	ROCE_OVERHEAD = 8 + 12 + 8 + 4,
};

#define UD_PAIR() PAIR(.type = IBV_QPT_UD)

static struct ibv_wc deliver(struct pair pair, struct request request)
{
	post_receive(pair.b, request.sge.length);
	post(pair.a, request);
	expect_send(pair.a, IBV_WC_SUCCESS);
	return expect_receive(pair.b, IBV_WC_SUCCESS);
}

static uint16_t ones_complement_sum(const uint8_t *bytes, size_t length)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < length; i += 2)
		sum += (uint32_t)bytes[i] << 8 | bytes[i + 1];
	return (uint16_t)(sum % 0xffff);
}

TEST(an_address_handle_needs_a_global_route_on_the_port)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_ah_attr good = route_to(local_gid(pd->context));
	struct ibv_ah_attr local = good, no_port = good, no_gid = good;

	local.is_global = 0;
	no_port.port_num = 2;
	no_gid.grh.sgid_index = 255;
	expect_refusal(ibv_create_ah(pd, &local), EINVAL);
	expect_refusal(ibv_create_ah(pd, &no_port), EINVAL);
	assert_null(ibv_create_ah(pd, &no_gid));
	assert_ptr_equal(own_ah(ibv_create_ah(pd, &good))->pd, pd);
}

TEST(the_grh_ends_with_the_ipv4_header)
{
	struct pair pair = UD_PAIR();
	union ibv_gid gid = local_gid(pair.a->context);
	struct ibv_ah_attr route = route_to(gid);
	struct iphdr ip;

	route.grh.hop_limit = 33;
	route.grh.traffic_class = 0x68;
	pair.a->ah = own_ah(ibv_create_ah(pair.a->pd, &route));

	struct ibv_wc wc = deliver(pair, make_request(pair.a, IBV_WR_SEND, 100));

	assert_int_equal(wc.src_qp, pair.a->qp->qp_num);
	memcpy(&ip, pair.b->buffer + 20, sizeof(ip));
	assert_true(ip.version == 4 && ip.ihl == 5 && ip.protocol == IPPROTO_UDP);
	assert_int_equal(ip.ttl, 33);
	assert_int_equal(ip.tos & ~IPTOS_ECN_MASK, 0x68);
	assert_int_equal(ntohs(ip.tot_len), sizeof(ip) + ROCE_OVERHEAD + 100);
	assert_memory_equal(&ip.saddr, gid.raw + 12, 4);
	assert_memory_equal(&ip.daddr, gid.raw + 12, 4);
	assert_int_equal(ones_complement_sum(pair.b->buffer + 20, sizeof(ip)), 0);
}

TEST(the_grh_can_go_to_an_sge_of_its_own)
{
	struct pair pair = UD_PAIR();
	struct ibv_sge sges[] = { buffer_sge(pair.b, 5000, GRH_BYTES), buffer_sge(pair.b, 0, 10) };

	fill_pattern(pair.a->buffer, 10, 1);
	assert_int_equal(try_post_receive(pair.b, 1, sges, 2), 0);
	post_op(pair.a, IBV_WR_SEND, 10);
	finish(pair, IBV_WR_SEND);
	expect_pattern(pair.b->buffer, 10, 1);
	assert_int_equal(pair.b->buffer[5020], 0x45);
}

TEST(a_completion_gives_the_way_back)
{
	struct pair pair = UD_PAIR();
	struct ibv_wc wc = deliver(pair, make_request(pair.a, IBV_WR_SEND, 8));
	struct ibv_grh *grh = (void *)pair.b->buffer;
	union ibv_gid gid = local_gid(pair.a->context);
	struct ibv_ah_attr route;

	assert_int_equal(ibv_init_ah_from_wc(pair.b->context, PORT, &wc, grh, &route), 0);
	assert_true(route.is_global && route.port_num == PORT && route.grh.sgid_index == GID_INDEX);
	assert_memory_equal(&route.grh.dgid, &gid, sizeof(gid));
	pair.b->ah = own_ah(ibv_create_ah_from_wc(pair.b->pd, &wc, grh, PORT));
	pair.b->remote.qpn = wc.src_qp;
	expect_delivery(pair.b, pair.a);
}

TEST(one_qp_reaches_many)
{
	struct endpoint *a = UD_PAIR().a;
	struct endpoint *others[] = { UD_PAIR().b, UD_PAIR().b, UD_PAIR().b };

	for (size_t i = 0; i < 2 * COUNT_OF(others); i++) {
		a->remote.qpn = others[i % COUNT_OF(others)]->qp->qp_num;
		expect_delivery(a, others[i % COUNT_OF(others)]);
	}
}

TEST(a_wrong_queue_key_drops_the_datagram_and_keeps_the_receive)
{
	struct pair pair = UD_PAIR();

	pair.b->attr.qkey = QKEY + 1;
	assert_int_equal(try_modify(pair.b, IBV_QPS_RTS, IBV_QP_QKEY), 0);
	assert_int_equal(query_qp(pair.b->qp).qkey, QKEY + 1);
	post(pair.a, prepare(pair, IBV_WR_SEND, 8));
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_no_completion(pair.b->recv_cq);

	struct request request = make_request(pair.a, IBV_WR_SEND, 8);

	request.wr.wr.ud.remote_qkey = QKEY + 1;
	assert_int_equal(deliver(pair, request).wr_id, 1);
}

TEST(a_queue_key_with_its_top_bit_set_stands_for_the_senders_own)
{
	struct pair pair = UD_PAIR();
	struct request request = make_request(pair.a, IBV_WR_SEND, 8);

	request.wr.wr.ud.remote_qkey = 0x80000000;
	assert_int_equal(deliver(pair, request).byte_len, GRH_BYTES + 8);
}

TEST(a_datagram_beyond_the_mtu_is_a_length_error)
{
	struct pair pair = UD_PAIR();

	post(pair.a, prepare(pair, IBV_WR_SEND, 4097));
	expect_send(pair.a, IBV_WC_LOC_LEN_ERR);
	expect_state(pair.a, IBV_QPS_SQE);
	expect_no_completion(pair.b->recv_cq);
}

TEST(even_an_empty_datagram_needs_room_for_the_grh)
{
	struct pair pair = UD_PAIR();

	post_receive_into(pair.b, buffer_sge(pair.b, 0, GRH_BYTES - 1));
	post_op(pair.a, IBV_WR_SEND, 0);
	expect_receive(pair.b, IBV_WC_LOC_LEN_ERR);
}

TEST_EACH(a_connected_qp_ignores_datagrams, connected_services)
{
	struct pair pair = { UD_PAIR().a, PAIR(.type = row->type).b };

	pair.a->remote.qpn = pair.b->qp->qp_num;
	post_receive(pair.b, 100);
	post_op(pair.a, IBV_WR_SEND, 8);
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_no_completion(pair.b->recv_cq);
}

TEST(a_datagram_without_an_address_handle_is_refused)
{
	struct endpoint *a = UD_PAIR().a;

	a->ah = NULL;
	assert_int_equal(try_post(a, make_request(a, IBV_WR_SEND, 8)), EINVAL);
}

static const struct group {
	const char *name;
	union ibv_gid gid;
} groups[] = {
	{ "IPv4", { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } } },
	{ "prefix ff0e", { .raw = { 0xff, 0x0e, [10] = 0xff, 0xff, 239, 1, 2, 4 } } },
};

static int attach(const struct endpoint *endpoint, const struct group *group)
{
	return ibv_attach_mcast(endpoint->qp, &group->gid, 0);
}

static int detach(const struct endpoint *endpoint, const struct group *group)
{
	return ibv_detach_mcast(endpoint->qp, &group->gid, 0);
}

static struct endpoint *group_speaker(const struct group *group)
{
	struct endpoint *endpoint = ENDPOINT(.type = IBV_QPT_UD);

	connect_to(endpoint, (struct address){ .gid = group->gid, .qpn = MULTICAST_QPN });
	fill_pattern(endpoint->buffer, 200, 1);
	return endpoint;
}

static void speak(struct endpoint *speaker)
{
	post_op(speaker, IBV_WR_SEND, 200);
	expect_send(speaker, IBV_WC_SUCCESS);
}

static struct endpoint *member_of(const struct group *group)
{
	struct endpoint *member = ENDPOINT(.type = IBV_QPT_UD);

	move_to(member, IBV_QPS_RTS);
	assert_int_equal(attach(member, group), 0);
	post_receive(member, 200);
	post_receive(member, 200);
	return member;
}

static void expect_one_copy(struct endpoint *member)
{
	expect_receive(member, IBV_WC_SUCCESS);
	expect_pattern(member->buffer + GRH_BYTES, 200, 1);
	expect_no_completion(member->recv_cq);
}

TEST_EACH(each_member_gets_one_copy_until_it_detaches, groups)
{
	struct endpoint *speaker = group_speaker(row);
	struct endpoint *stays = member_of(row), *leaves = member_of(row);

	assert_int_equal(attach(leaves, row), 0);
	speak(speaker);
	expect_one_copy(stays);
	expect_one_copy(leaves);
	assert_int_equal(detach(leaves, row), 0);
	speak(speaker);
	expect_one_copy(stays);
	expect_no_completion(leaves->recv_cq);
	assert_int_equal(detach(stays, row), 0);
}

TEST(groups_are_separate)
{
	struct endpoint *member = member_of(&groups[1]);

	speak(group_speaker(&groups[0]));
	expect_no_completion(member->recv_cq);
	assert_int_equal(detach(member, &groups[0]), EINVAL);
	assert_int_equal(detach(member, &groups[1]), 0);
}

TEST(a_member_hears_itself)
{
	struct endpoint *speaker = group_speaker(groups);

	assert_int_equal(attach(speaker, groups), 0);
	post_receive_into(speaker, buffer_sge(speaker, 1000, 300));
	speak(speaker);
	assert_int_equal(expect_receive(speaker, IBV_WC_SUCCESS).src_qp, speaker->qp->qp_num);
	assert_memory_equal(speaker->buffer + 1036, groups->gid.raw + 12, 4);
	assert_int_equal(detach(speaker, groups), 0);
}

TEST(a_member_cannot_be_destroyed)
{
	struct endpoint *member = member_of(groups);

	assert_int_equal(ibv_destroy_qp(member->qp), EBUSY);
	assert_int_equal(detach(member, groups), 0);
}

TEST(only_a_ud_qp_can_join_and_only_a_multicast_gid)
{
	struct endpoint *ud = UD_PAIR().a;

	assert_int_equal(attach(PAIR().a, groups), EINVAL);
	assert_int_equal(attach(PAIR(.type = IBV_QPT_UC).a, groups), EINVAL);
	assert_int_equal(attach(ud, &(struct group){ .gid = local_gid(ud->context) }), EINVAL);
}

static void listen_to_group(struct peer *parent, const void *group)
{
	struct endpoint *member = member_of(group);

	peer_sync(parent);
	expect_one_copy(member);
	assert_int_equal(detach(member, group), 0);
}

TEST(a_group_spans_processes_and_survives_a_members_death)
{
	struct peer *members[3];

	for (size_t i = 0; i < COUNT_OF(members); i++) {
		members[i] = peer_start(listen_to_group, groups);
		peer_sync(members[i]);
	}
	peer_kill(members[1]);
	speak(group_speaker(groups));
}

enum {
	HELD_UP = 3,
	HELD_SIZE = 200
};

static void receive_after_a_stop(struct peer *parent, const void *argument)
{
	struct endpoint *b = ENDPOINT(.type = IBV_QPT_UD);
	const size_t slot = GRH_BYTES + HELD_SIZE;

	(void)argument;
	connect_peer(b, parent);
	for (size_t i = 0; i < HELD_UP; i++)
		post_receive_into(b, buffer_sge(b, i * slot, slot));
	peer_sync(parent);
	peer_sync(parent);
	for (size_t i = 0; i < HELD_UP; i++) {
		expect_receive(b, IBV_WC_SUCCESS);
		expect_pattern(b->buffer + i * slot + GRH_BYTES, HELD_SIZE, i);
	}
}

TEST(a_slow_receiver_does_not_delay_the_reading_of_a_datagram)
{
	struct peer *receiver = peer_start(receive_after_a_stop, NULL);
	struct endpoint *a = ENDPOINT(.type = IBV_QPT_UD);

	connect_peer(a, receiver);
	peer_sync(receiver);
	peer_stop(receiver);
	for (size_t i = 0; i < HELD_UP; i++) {
		struct request request = make_request(a, IBV_WR_SEND, HELD_SIZE);

		request.sge.addr += i * HELD_SIZE;
		fill_pattern(a->buffer + i * HELD_SIZE, HELD_SIZE, i);
		post(a, request);
	}
	sleep_ms(QUIET_MS);
	memset(a->buffer, 0, a->size);
#ifdef __SANITIZE_ADDRESS__
	assert_int_equal(__lsan_do_recoverable_leak_check(), 0);
#endif
	peer_continue(receiver);
	for (size_t i = 0; i < HELD_UP; i++)
		expect_send(a, IBV_WC_SUCCESS);
	peer_sync(receiver);
	peer_join(receiver);
}
