#include "verbs/pair.h"

struct pair pair_open(struct endpoint_options options)
{
	struct endpoint *a = endpoint_open(options);
	struct endpoint *b = endpoint_open(options);

	return (struct pair){ a, b };
}

struct pair pair_connect(struct pair pair)
{
	connect_pair(pair.a, pair.b);
	return pair;
}

struct request prepare(struct pair pair, enum ibv_wr_opcode opcode, uint32_t length)
{
	if (consumes_receive(opcode))
		post_receive(pair.b, is_send(opcode) ? length : 0);
	return make_request(pair.a, opcode, length);
}

void finish(struct pair pair, enum ibv_wr_opcode opcode)
{
	expect_send(pair.a, IBV_WC_SUCCESS);
	if (consumes_receive(opcode)) {
		expect_receive(pair.b, IBV_WC_SUCCESS);
	} else if (pair.a->qp->qp_type == IBV_QPT_UC) {
		/* Nothing acknowledges a UC WRITE, but a later SEND cannot overtake it. */
		post(pair.a, prepare(pair, IBV_WR_SEND, 0));
		expect_send(pair.a, IBV_WC_SUCCESS);
		expect_receive(pair.b, IBV_WC_SUCCESS);
	}
}

void fail_a_send(struct endpoint *endpoint)
{
	struct request request = make_request(endpoint, IBV_WR_SEND, 8);

	request.sge.addr -= 8;
	post(endpoint, request);
	expect_send(endpoint, IBV_WC_LOC_PROT_ERR);
}

void reconnect(struct pair pair)
{
	move_to(pair.a, IBV_QPS_RESET);
	move_to(pair.b, IBV_QPS_RESET);
	connect_pair(pair.a, pair.b);
}

void expect_polling_to_free_a_receive(struct pair pair, uint32_t depth)
{
	for (uint32_t i = 0; i < depth; i++)
		post_receive(pair.b, 8);
	post_op(pair.a, IBV_WR_SEND, 8);
	expect_send(pair.a, IBV_WC_SUCCESS);
	assert_int_equal(try_post_receive(pair.b, 0, NULL, 0), ENOMEM);
	expect_receive(pair.b, IBV_WC_SUCCESS);
	post_receive(pair.b, 8);
	assert_int_equal(try_post_receive(pair.b, 0, NULL, 0), ENOMEM);
}
