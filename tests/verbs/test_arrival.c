/* A message is in its buffer once it has been delivered, whether or not anybody has polled. */
#include "support/harness.h"

enum {
	ELSEWHERE = 1024
};

static const struct {
	const char *name;
	uint32_t length;
} lengths[] = { { "1_byte", 1 }, { "16_bytes", 16 }, { "64_bytes", 64 }, { "65_bytes", 65 } };

/* Leaves the receive's completion in its CQ. */
static void deliver(struct endpoint *a, struct endpoint *b, struct ibv_sge into, uint8_t byte)
{
	memset(a->buffer, byte, into.length);
	post_receive_into(b, into);
	post_op(a, IBV_WR_SEND, into.length);
	expect_send(a, IBV_WC_SUCCESS);
}

TEST_EACH(a_message_outlasts_the_deregistration_of_its_buffer, lengths)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();
	uint8_t *buffer = heap_memory(row->length);
	struct ibv_mr *mr = make_mr(b->pd, buffer, row->length, IBV_ACCESS_LOCAL_WRITE);

	connect_pair(a, b);
	deliver(a, b, (struct ibv_sge){ (uintptr_t)buffer, row->length, mr->lkey }, 'a');
	release(mr);
	expect_receive(b, IBV_WC_SUCCESS);
	expect_filled(buffer, row->length, 'a');
}

TEST_EACH(a_message_outlasts_a_reset_that_drops_its_completion, lengths)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();

	connect_pair(a, b);
	deliver(a, b, buffer_sge(b, 0, row->length), 'a');
	move_to(b, IBV_QPS_RESET);
	expect_no_completion(b->recv_cq);
	expect_filled(b->buffer, row->length, 'a');
}

/* Often enough for the sender to take its shortcut too. */
TEST_EACH(later_requests_come_after_a_message_that_was_not_polled, lengths)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();

	connect_pair(a, b);
	for (uint8_t byte = 1; byte < 40; byte++) {
		struct request read = make_request(a, IBV_WR_RDMA_READ, row->length);

		deliver(a, b, buffer_sge(b, 0, row->length), byte);
		read.sge = buffer_sge(a, ELSEWHERE, row->length);
		post(a, read);
		expect_send(a, IBV_WC_SUCCESS);
		expect_filled(a->buffer + ELSEWHERE, row->length, byte);
		memset(a->buffer, 'w', row->length);
		post_op(a, IBV_WR_RDMA_WRITE, row->length);
		expect_send(a, IBV_WC_SUCCESS);
		expect_receive(b, IBV_WC_SUCCESS);
		expect_filled(b->buffer, row->length, 'w');
	}
}
