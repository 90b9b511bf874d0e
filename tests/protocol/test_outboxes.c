/* Outboxes: how packets leave them, and threads that send on the wire at the same time. */
#include "base/clock.h"
#include "link/roce/sender.h"
#include "protocol/rig.h"

enum {
	THREADS = 4
};

static struct vb_outbox *opened[THREADS];
static atomic_uint open_count;

static void keep_open_until_all_are(size_t index, void *argument)
{
	(void)argument;
	opened[index] = vb_sender_open_outbox();
	open_count++;
	WAIT_UNTIL(open_count == THREADS);
	vb_sender_close_outbox(0, VB_NEVER);
}

TEST(no_thread_waits_for_the_outbox_of_another)
{
	choose_wire();
	open_device(0);
	run_threads(THREADS, keep_open_until_all_are, NULL);
	for (int i = 0; i < THREADS; i++) {
		for (int other = 0; other < i; other++)
			assert_ptr_not_equal(opened[i], opened[other]);
	}
}

static unsigned calls, packets_out;
static uint8_t payload[VB_LARGEST_PAYLOAD];

static void expect_next_packet(const struct vb_batch_of_packets *batch, size_t at)
{
	size_t size = VB_MIN(batch->segment, batch->size - at);
	uint16_t ip_id = (uint16_t)(at / batch->segment);
	struct vb_envelope envelope = { &batch->route, VB_ROCE_PORT, ip_id, NULL };
	struct vb_packet packet;

	REQUIRE(vb_packet_parse(&packet, batch->bytes + at, size));
	REQUIRE(vb_icrc_check(&envelope, batch->bytes + at, size));
	assert_int_equal(envelope.ip_id, ip_id);
	assert_int_equal(packet.psn, packets_out++);
	assert_memory_equal(packet.payload, payload, packet.length);
}

static void expect_in_order(struct vb_outbox *outbox VB_UNUSED,
			    const struct vb_batch_of_packets *batches, unsigned count)
{
	calls++;
	assert_in_range(count, 1, VB_OUTBOX_BATCHES);
	for (const struct vb_batch_of_packets *batch = batches; batch < batches + count; batch++) {
		assert_in_range(batch->size, 1,
				VB_MIN((size_t)VB_BATCH_BYTES, batch->segment * VB_BATCH_PACKETS));
		for (size_t at = 0; at < batch->size; at += batch->segment)
			expect_next_packet(batch, at);
	}
}

/* One SEND of each length, and then a flush. */
static void send_all(const uint32_t *lengths, uint32_t count)
{
	static struct vb_outbox outbox = { .transmit = expect_in_order };
	const struct vb_route route = own_route(open_device(0));

	vb_crc_prepare();
	fill_pattern(payload, sizeof(payload), 1);
	calls = packets_out = 0;
	for (uint32_t psn = 0; psn < count; psn++)
		vb_outbox_add(&outbox, &route,
			      &(struct vb_packet){ .service = IBV_QPT_RC,
						   .kind = IBV_WR_SEND,
						   .first = true,
						   .last = true,
						   .psn = psn,
						   .length = lengths[psn],
						   .payload = payload });
	vb_outbox_flush(&outbox);
	assert_int_equal(packets_out, count);
}

TEST(messages_of_unlike_sizes_leave_in_one_call)
{
	static const uint32_t lengths[] = { 8, 64, 200, 1000, 1000, 16, 4096, 4096, 8, 512 };

	send_all(lengths, VB_COUNT(lengths));
	assert_int_equal(calls, 1);
}

TEST(any_run_of_packets_leaves_whole_and_in_order)
{
	static uint32_t lengths[5000];

	for (size_t i = 0; i < VB_COUNT(lengths); i++) {
		if (i && random_below(10))
			lengths[i] = lengths[i - 1];
		else
			lengths[i] = (uint32_t)random_below(random_below(2) ? sizeof(payload) : 40);
	}
	send_all(lengths, VB_COUNT(lengths));
}
