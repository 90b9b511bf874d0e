/* Work queues, indirection tables and receive-side scaling. */
#include "ethernet/segment.h"

#include <arpa/inet.h>

enum {
	LOG_QUEUES = 8,
	QUEUES = 1 << LOG_QUEUES,
	IPV4 = IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4,
	IPV6 = IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6,
	TCP_PORTS = IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP,
	UDP_PORTS = IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP,
};

/* This key and the hashes below are Microsoft's published RSS verification data. */
static uint8_t key[40] = { 0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
			   0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
			   0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
			   0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa };

static int dispose_wq(void *wq)
{
	return ibv_destroy_wq(wq);
}

static int dispose_table(void *table)
{
	return ibv_destroy_rwq_ind_table(table);
}

/* `home` lends its PD, its buffer and its receive CQ. */
static struct ibv_wq_init_attr wq_attributes(struct endpoint *home)
{
	return (struct ibv_wq_init_attr){
		.max_wr = 4, .max_sge = 1, .pd = home->pd, .cq = home->recv_cq
	};
}

static struct ibv_wq *make_wq(struct endpoint *home)
{
	struct ibv_wq_init_attr attr = wq_attributes(home);

	return defer(dispose_wq, ibv_create_wq(home->context, &attr));
}

static int move_wq(struct ibv_wq *wq, enum ibv_wq_state state)
{
	return ibv_modify_wq(
		wq, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state });
}

static int post_to_wq(struct endpoint *home, struct ibv_wq *wq, uint64_t wr_id)
{
	struct ibv_sge sge = buffer_sge(home, 0, SLOT_SIZE);
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 }, *bad;

	return ibv_post_wq_recv(wq, &wr, &bad);
}

static struct ibv_rwq_ind_table *try_table(struct ibv_context *context, struct ibv_wq **wqs,
					   uint32_t log_size)
{
	return ibv_create_rwq_ind_table(
		context, &(struct ibv_rwq_ind_table_init_attr){ .log_ind_tbl_size = log_size,
								.ind_tbl = wqs });
}

static struct ibv_qp_init_attr_ex rss_attributes(struct ibv_wq **wqs, uint32_t log_size,
						 uint64_t fields)
{
	return (struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = wqs[0]->pd,
		.rwq_ind_tbl = defer(dispose_table, try_table(wqs[0]->context, wqs, log_size)),
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, fields },
	};
}

static void spread_over(struct ibv_wq **wqs, uint32_t log_size, uint64_t fields)
{
	struct ibv_qp_init_attr_ex attr = rss_attributes(wqs, log_size, fields);

	STEER(own_qp(ibv_create_qp_ex(wqs[0]->context, &attr)));
}

#define FIRST_IPV4 "66.9.149.187", "161.142.100.80", 2794, 1766
#define SECOND_IPV4 "199.92.111.2", "65.69.140.83", 14230, 4739
#define FIRST_IPV6 "3ffe:2501:200:1fff::7", "3ffe:2501:200:3::1", 2794, 1766

static const struct {
	const char *name;
	const char *source, *destination;
	uint16_t source_port, destination_port;
	bool tcp;
	uint32_t fields, hash;
} hashes[] = {
	{ "ipv4", FIRST_IPV4, true, IPV4, 0x323e8fc2 },
	{ "tcp4", FIRST_IPV4, true, IPV4 | TCP_PORTS, 0x51ccc178 },
	{ "udp4", SECOND_IPV4, false, IPV4 | UDP_PORTS, 0xc626b0ea },
	{ "other_transport", SECOND_IPV4, false, IPV4 | TCP_PORTS, 0xd718262a },
	{ "ipv6", FIRST_IPV6, true, IPV6, 0x2cc18cd5 },
	{ "tcp6", FIRST_IPV6, true, IPV6 | TCP_PORTS, 0x40207d3d },
	{ "other_version", FIRST_IPV6, true, IPV4, 0 },
};

TEST_EACH(the_toeplitz_hash_picks_the_queue, hashes)
{
	struct endpoint *home = STATION();
	struct ibv_wq *wqs[QUEUES];
	struct packet packet = { .ipv6 = strchr(row->source, ':'),
				 .tcp = row->tcp,
				 .source_port = row->source_port,
				 .destination_port = row->destination_port };
	int family = packet.ipv6 ? AF_INET6 : AF_INET;

	for (int i = 0; i < QUEUES; i++) {
		wqs[i] = make_wq(home);
		assert_int_equal(move_wq(wqs[i], IBV_WQS_RDY), 0);
		assert_int_equal(post_to_wq(home, wqs[i], i), 0);
	}
	spread_over(wqs, LOG_QUEUES, row->fields);
	inet_pton(family, row->source, packet.source);
	inet_pton(family, row->destination, packet.destination);
	send_packet(STATION(), packet);

	struct ibv_wc wc = expect_receive(home, IBV_WC_SUCCESS);

	assert_int_equal(wc.wr_id, row->hash % QUEUES);
	assert_int_equal(wc.qp_num, wqs[wc.wr_id]->wq_num);
	assert_int_equal(drain(home->recv_cq), 0);
}

TEST(a_work_queue_receives_only_when_ready)
{
	struct endpoint *home = STATION(), *sender = STATION();
	struct ibv_wq *wq = make_wq(home);

	spread_over(&wq, 0, IPV4);
	for (int i = 0; i < 4; i++)
		assert_int_equal(post_to_wq(home, wq, i), 0);
	assert_int_equal(post_to_wq(home, wq, 4), ENOMEM);
	send_packet(sender, (struct packet){ 0 });
	assert_int_equal(drain(home->recv_cq), 0);
	assert_int_equal(move_wq(wq, IBV_WQS_ERR), EINVAL);

	assert_int_equal(move_wq(wq, IBV_WQS_RDY), 0);
	assert_int_equal(wq->state, IBV_WQS_RDY);
	send_packet(sender, (struct packet){ 0 });
	assert_int_equal(drain(home->recv_cq), 1);

	assert_int_equal(move_wq(wq, IBV_WQS_ERR), 0);
	for (int i = 1; i < 4; i++)
		assert_int_equal(expect_receive(home, IBV_WC_WR_FLUSH_ERR).wr_id, i);
	assert_int_equal(move_wq(wq, IBV_WQS_RDY), EINVAL);
	assert_int_equal(move_wq(wq, IBV_WQS_RESET), 0);
	assert_int_equal(move_wq(wq, IBV_WQS_RDY), 0);
}

TEST(an_overrun_cq_is_fatal_to_its_work_queue)
{
	struct endpoint *home = STATION(), *sender = STATION();
	struct ibv_wq_init_attr attr = wq_attributes(home);

	attr.cq = make_cq(home->context, 1);
	attr.max_wr = attr.cq->cqe + 1;

	struct ibv_wq *wq = defer(dispose_wq, ibv_create_wq(home->context, &attr));

	spread_over(&wq, 0, IPV4);
	assert_int_equal(move_wq(wq, IBV_WQS_RDY), 0);
	for (uint32_t i = 0; i < attr.max_wr; i++) {
		assert_int_equal(post_to_wq(home, wq, i), 0);
		send_packet(sender, (struct packet){ 0 });
	}
	expect_event(home->context, IBV_EVENT_CQ_ERR);
	assert_ptr_equal(expect_event(home->context, IBV_EVENT_WQ_FATAL).element.wq, wq);
}

TEST(each_object_holds_the_next)
{
	struct endpoint *home = STATION();
	struct ibv_wq *wq = make_wq(home);
	struct ibv_qp_init_attr_ex attr = rss_attributes(&wq, 0, IPV4);
	struct ibv_qp *qp = own_qp(ibv_create_qp_ex(home->context, &attr));

	STEER(qp);
	assert_int_equal(ibv_destroy_qp(qp), EBUSY);
	assert_int_equal(ibv_destroy_rwq_ind_table(attr.rwq_ind_tbl), EBUSY);
	assert_int_equal(ibv_destroy_wq(wq), EBUSY);
}

TEST(an_rss_qp_has_no_queues_and_no_state)
{
	struct endpoint *home = STATION();
	struct ibv_wq *wq = make_wq(home);
	struct ibv_qp_init_attr_ex attr = rss_attributes(&wq, 0, IPV4);

	home->qp = own_qp(ibv_create_qp_ex(home->context, &attr));
	assert_int_equal(try_modify(home, IBV_QPS_INIT, IBV_QP_STATE | IBV_QP_PORT), EOPNOTSUPP);
	assert_int_equal(try_post(home, make_request(home, IBV_WR_SEND, 60)), EINVAL);
	assert_int_equal(try_post_receive(home, 1, NULL, 0), EINVAL);
}

static const struct {
	const char *name;
	struct ibv_rx_hash_conf hash;
	int error;
} bad_hashes[] = {
	{ "function", { 2, 40, key, IPV4 }, EOPNOTSUPP },
	{ "inner", { 1, 40, key, IPV4 | IBV_RX_HASH_INNER }, EOPNOTSUPP },
	{ "key_size", { 1, 39, key, IPV4 }, EINVAL },
	{ "no_key", { 1, 40, NULL, IPV4 }, EINVAL },
	{ "both_versions", { 1, 40, key, IPV4 | IPV6 }, EINVAL },
	{ "both_transports", { 1, 40, key, TCP_PORTS | UDP_PORTS }, EINVAL },
};

TEST_EACH(a_bad_hash_is_refused, bad_hashes)
{
	struct ibv_wq *wq = make_wq(STATION());
	struct ibv_qp_init_attr_ex attr = rss_attributes(&wq, 0, 0);

	attr.rx_hash_conf = row->hash;
	expect_refusal(ibv_create_qp_ex(wq->context, &attr), row->error);
}

TEST(bad_queues_and_tables_are_refused)
{
	struct endpoint *home = STATION(), *stranger = STATION();
	struct ibv_wq *wqs[] = { make_wq(home), make_wq(stranger) };
	struct ibv_wq_init_attr attr = wq_attributes(home);

	expect_refusal(try_table(home->context, wqs, 1), EINVAL);
	expect_refusal(try_table(home->context, wqs, 32), EINVAL);
	expect_refusal(ibv_create_wq(stranger->context, &attr), EINVAL);
	attr.comp_mask = IBV_WQ_INIT_ATTR_FLAGS;
	attr.create_flags = IBV_WQ_FLAGS_SCATTER_FCS;
	expect_refusal(ibv_create_wq(home->context, &attr), EOPNOTSUPP);
}

TEST(the_advertised_table_size_can_be_had)
{
	struct ibv_wq *wq = make_wq(STATION());
	struct ibv_device_attr_ex attr;

	assert_int_equal(ibv_query_device_ex(wq->context, NULL, &attr), 0);

	uint32_t size = attr.rss_caps.max_rwq_indirection_table_size;
	struct ibv_wq **wqs = heap_memory(2 * size * sizeof(struct ibv_wq *));

	for (uint32_t i = 0; i < 2 * size; i++)
		wqs[i] = wq;
	defer(dispose_table, try_table(wq->context, wqs, __builtin_ctz(size)));
	expect_refusal(try_table(wq->context, wqs, __builtin_ctz(size) + 1), EINVAL);
}
