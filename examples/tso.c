/* A raw packet QP cuts one large TCP send into segments, and a second QP catches them. */
#include "common.h"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

enum {
	PAYLOAD_SIZE = 4000,
	MSS = 1460,
	SEGMENTS = (PAYLOAD_SIZE + MSS - 1) / MSS,
	TCP_PORT = 5001
};

struct __attribute__((packed)) headers {
	struct ether_header ethernet;
	struct iphdr ip;
	struct tcphdr tcp;
};

static struct {
	char payload[PAYLOAD_SIZE];
	struct {
		struct headers headers;
		char data[MSS];
	} frames[SEGMENTS];
} memory;

static struct ibv_qp *create_raw_qp(struct ibv_pd *pd)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, QUEUE_DEPTH, NULL, NULL, 0);
	require(cq, "ibv_create_cq");

	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1,
			 .max_recv_wr = SEGMENTS,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_MAX_TSO_HEADER |
			     IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.max_tso_header = sizeof(struct headers),
		.send_ops_flags = IBV_QP_EX_WITH_TSO,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &init);
	require(qp, "ibv_create_qp_ex");

	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT };
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT), "INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE), "RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE), "RTS");
	return qp;
}

/* A raw packet QP receives only what a flow steers to it. */
static struct ibv_flow *listen_on_port(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_tcp_udp tcp;
	} rule = {
		.attr = { .size = sizeof(rule), .num_of_specs = 1, .port = PORT },
		.tcp = { .type = IBV_FLOW_SPEC_TCP,
			 .size = sizeof(rule.tcp),
			 .val.dst_port = htons(TCP_PORT),
			 .mask.dst_port = 0xffff },
	};
	struct ibv_flow *flow = ibv_create_flow(qp, &rule.attr);
	require(flow, "ibv_create_flow");

	for (int i = 0; i < SEGMENTS; i++) {
		struct ibv_sge sge = { (uintptr_t)&memory.frames[i], sizeof(memory.frames[i]),
				       mr->lkey };
		struct ibv_recv_wr wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 }, *bad;

		check(ibv_post_recv(qp, &wr, &bad), "ibv_post_recv");
	}
	return flow;
}

/* The device fills in each segment's length and checksums. */
static void send_payload(struct ibv_qp_ex *qp, struct ibv_mr *mr)
{
	struct headers headers = {
		.ethernet = { .ether_dhost = { 2, 0, 0, 0, 0, 2 },
			      .ether_shost = { 2, 0, 0, 0, 0, 1 },
			      .ether_type = htons(ETHERTYPE_IP) },
		.ip = { .version = 4,
			.ihl = 5,
			.id = htons(1),
			.ttl = 64,
			.protocol = IPPROTO_TCP,
			.saddr = htonl(0xc0000201),
			.daddr = htonl(0xc0000202) },
		.tcp = { .dest = htons(TCP_PORT),
			 .seq = htonl(1000),
			 .doff = 5,
			 .ack = 1,
			 .psh = 1 },
	};

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_IP_CSUM;
	ibv_wr_send_tso(qp, &headers, sizeof(headers), MSS);
	ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)memory.payload, PAYLOAD_SIZE);
	check(ibv_wr_complete(qp), "ibv_wr_complete");
	require_success(next_completion(qp->qp_base.send_cq).status);
}

static void print_segment(struct ibv_wc completion)
{
	const struct headers *headers = &memory.frames[completion.wr_id].headers;

	require_success(completion.status);
	printf("id %u, sequence %u, %zu bytes%s, checksums %s\n", ntohs(headers->ip.id),
	       ntohl(headers->tcp.seq), completion.byte_len - sizeof(*headers),
	       headers->tcp.psh ? ", PSH" : "",
	       completion.wc_flags & IBV_WC_IP_CSUM_OK ? "right" : "wrong");
}

int main(void)
{
	struct ibv_context *context = open_first_device();
	struct ibv_pd *pd = alloc_pd(context);
	struct ibv_mr *mr = register_memory(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp *sender = create_raw_qp(pd), *receiver = create_raw_qp(pd);
	struct ibv_flow *flow = listen_on_port(receiver, mr);

	send_payload(ibv_qp_to_qp_ex(sender), mr);
	for (int i = 0; i < SEGMENTS; i++)
		print_segment(next_completion(receiver->recv_cq));

	check(ibv_destroy_flow(flow), "ibv_destroy_flow");
	destroy_qp(receiver);
	destroy_qp(sender);
	check(ibv_dereg_mr(mr), "ibv_dereg_mr");
	check(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
	return ibv_close_device(context);
}
