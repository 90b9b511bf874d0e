/* Takes packets from the host's socket, for the QPs of every process that shares it. */
#include "link/roce/receiver.h"

#include <sched.h>

#include "base/clock.h"
#include "fabric/cluster.h"
#include "link/roce/capture.h"
#include "link/roce/relay.h"
#include "link/roce/sender.h"

/* A packet whose receiver stays busy for this long is dropped. */
#define LONGEST_HOLD (100 * VB_MILLISECOND)
/* The receiver may be stopped. */
#define LONGEST_BATCH (50 * VB_MILLISECOND)
/* A signal handler may call exit() in the very thread that is receiving. */
#define LONGEST_EXIT VB_SECOND

enum {
	SMALLEST_STREAM_BATCH = 16 << 10,
	ACK_SIZE = VB_BTH_SIZE + 4 + VB_ICRC_SIZE
};

static void (*answered)(uint32_t qpn);
static struct vb_wire_record *shared;

static struct {
	struct vb_spinlock lock;
	struct vb_outbox outbox;
	struct vb_arrival arrival;
	struct vb_inbox inbox;
	_Atomic uint64_t held_since; /* if a packet is waiting, and we have kept the turn */
	atomic_bool is_streaming;
	uint8_t bytes[VB_LARGEST_DATAGRAM];
} receiving;

void vb_receiver_start(struct vb_wire_record *record, const struct vb_receiver_handlers *handlers)
{
	vb_spin_init(&receiving.lock, VB_RANK_WIRE_RECEIVER);
	shared = record;
	answered = handlers->answered;
	vb_sender_connect(&receiving.outbox);
	receiving.arrival =
		(struct vb_arrival){ .outbox = &receiving.outbox, .manage = handlers->manage };
	receiving.inbox.batch.bytes = receiving.bytes;
}

static void tell_requester(struct vb_arrival *arrival, uint32_t qpn, vb_pid owner)
{
	if (qpn && owner == vb_self)
		answered(qpn);
	else if (qpn && arrival->wake_owner)
		vb_process_wake(owner);
}

static bool take_packet(size_t at, size_t size)
{
	struct vb_arrival *arrival = &receiving.arrival;
	uint32_t earlier = arrival->answered;
	vb_pid earlier_owner = arrival->answered_owner;

	arrival->due_to = 0;
	arrival->is_overtaken = !vb_relay_has_turn(shared);
	arrival->likely_ip_id = (uint16_t)(at / receiving.inbox.batch.segment);

	bool done = vb_roce_receive(arrival, receiving.bytes + at, size);

	if (earlier != arrival->answered)
		tell_requester(arrival, earlier, earlier_owner);
	return done;
}

static void report_answers(void)
{
	struct vb_arrival *arrival = &receiving.arrival;

	tell_requester(arrival, arrival->answered, arrival->answered_owner);
	arrival->answered = 0;
	arrival->wake_owner = false;
}

/* An ACK that follows a response must stay behind it, or that response would seem lost. */
static bool is_reply_with_ack(const struct vb_batch_of_packets *batch)
{
	struct vb_packet first, last;

	return batch->size == batch->segment + ACK_SIZE &&
	       vb_packet_parse(&last, batch->bytes + batch->segment, ACK_SIZE) &&
	       last.kind == VB_PACKET_ACK &&
	       vb_packet_parse(&first, batch->bytes, batch->segment) &&
	       !vb_packet_is_response(&first);
}

static bool read_socket(struct vb_inbox *inbox)
{
	struct vb_batch_of_packets *batch = &inbox->batch;

	if (!vb_socket_receive(&vb_wire_socket, batch, sizeof(receiving.bytes),
			       &inbox->source_port))
		return false;
	inbox->done = 0;
	if (!batch->size)
		vb_roce_drop(VB_DROP_MALFORMED);
	/* Our own were captured as they were sent. */
	if (vb_capture_is_open() && !vb_in_cluster() &&
	    !vb_port_with_gid((uint32_t)(shared->place >> 32), batch->route.source))
		vb_capture_write(batch, inbox->source_port, true);
	return true;
}

static bool begin_batch(void)
{
	struct vb_inbox *inbox = &receiving.inbox;
	struct vb_batch_of_packets *batch = &inbox->batch;

	if (!vb_relay_take(shared, inbox) && !read_socket(inbox))
		return false;
	atomic_store_explicit(&shared->batches, shared->batches | 1, memory_order_relaxed);
	if (batch->size >= SMALLEST_STREAM_BATCH)
		atomic_store_explicit(&receiving.is_streaming, true, memory_order_relaxed);
	receiving.arrival.route = batch->route;
	receiving.arrival.source_port = inbox->source_port;
	/* An ACK that waited for a reply goes first, so that completions keep their order. */
	if (!inbox->done && is_reply_with_ack(batch) && take_packet(batch->segment, ACK_SIZE)) {
		batch->size = batch->segment;
		report_answers();
	}
	return true;
}

/* Returns whether to go on waiting. */
static bool hold_packet(void)
{
	if (!receiving.held_since)
		receiving.held_since = vb_now();
	return vb_now() - receiving.held_since < LONGEST_HOLD || !vb_roce_drop(VB_DROP_REFUSED);
}

/* False if a packet has to wait or is another's, or the turn was taken from us. */
static bool work_through_batch(void)
{
	struct vb_inbox *inbox = &receiving.inbox;

	receiving.arrival.due_to = 0;
	while (inbox->done < inbox->batch.size) {
		size_t size = VB_MIN(inbox->batch.segment, inbox->batch.size - inbox->done);

		if (!take_packet(inbox->done, size) && !receiving.arrival.due_to && hold_packet())
			return false;
		if (receiving.arrival.due_to)
			break;
		atomic_store_explicit(&receiving.held_since, 0, memory_order_relaxed);
		inbox->done += size;
		receiving.arrival.last_listener = 0;
	}
	atomic_store_explicit(&receiving.held_since, 0, memory_order_relaxed);
	receiving.arrival.last_listener = 0;
	return !receiving.arrival.due_to && vb_relay_has_turn(shared);
}

static void finish_batch(uint64_t polling_at, const atomic_bool *acks_may_wait)
{
	struct vb_outbox *responses = &receiving.outbox;

	if (polling_at && responses->has_ack && vb_outbox_is_empty(responses))
		vb_sender_offer_ack(responses, receiving.arrival.asked, *acks_may_wait, polling_at);
	vb_outbox_flush(responses);
	report_answers();
	atomic_store_explicit(&shared->batches, (shared->batches | 1) + 1, memory_order_release);
}

bool vb_receiver_run(unsigned batches, uint64_t polling_at, const atomic_bool *acks_may_wait)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard || !vb_spin_try_lock(&receiving.lock))
		return false;
	receiving.arrival.guard = guard;

	bool unhindered = receiving.held_since || vb_relay_take_turn(shared);
	bool had_turn = unhindered;

	while (unhindered && batches-- && (receiving.held_since || begin_batch())) {
		unhindered = work_through_batch();
		finish_batch(polling_at, acks_may_wait);
	}
	if (had_turn && !unhindered && receiving.arrival.due_to)
		vb_relay_give(shared, &receiving.inbox, receiving.arrival.due_to);
	else if (had_turn && !receiving.held_since)
		vb_relay_end_turn(shared);
	vb_spin_unlock(&receiving.lock);
	return unhindered;
}

bool vb_receiver_holds_packet(void)
{
	return receiving.held_since;
}

bool vb_receiver_saw_stream(void)
{
	return atomic_exchange(&receiving.is_streaming, false);
}

void vb_receiver_await_responses(void)
{
	uint32_t batch = shared->batches;
	uint64_t start = batch % 2 ? vb_now() : 0;
	unsigned rounds = 0;

	while (start && shared->batches == batch && vb_now() - start < LONGEST_BATCH)
		vb_back_off(&rounds);
}

void vb_receiver_forget(void)
{
	vb_spin_unlock(&receiving.lock);
	receiving.held_since = 0;
}

void vb_receiver_finish_at_exit(void)
{
	uint64_t start = vb_now();

	/* Ending in the middle of a packet would fail its QP, which may be a stopped process's. */
	while (!vb_spin_try_lock(&receiving.lock) && vb_now() - start < LONGEST_EXIT)
		sched_yield();
	vb_sender_release_ack(VB_NEVER);
}
