/* The outboxes that threads send requests from, and the ACK that may ride with them. */
#include "link/roce/sender.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/spin.h"
#include "link/roce/capture.h"

#define QUICK_REPLY (30 * VB_MICROSECOND)

enum {
	QUICK_REPLIES = 16,
	/* A late reply halves the count, so a long run survives two interruptions. */
	MOST_COUNTED = 4 * QUICK_REPLIES,
	MOST_OUTBOXES = 64
};

struct vb_socket vb_wire_socket;

static unsigned send_window;
static struct vb_wire_record *shared;

/*
 * A thread has an outbox to itself from opening to closing. They are pooled, because one takes
 * 128 KiB and most threads never send at the same time as another.
 */
struct pooled_outbox {
	struct vb_spinlock in_use;
	struct vb_outbox outbox;
};

static struct pooled_outbox first_outbox; /* so that sending never fails for want of memory */
static struct pooled_outbox *_Atomic pool[MOST_OUTBOXES];
static VB_THREAD_LOCAL unsigned own_index; /* of the outbox that this thread opened last */

/* The ACK that waits for a reply to carry it, and how quick the program's replies have been. */
static struct {
	/* Only the thread that carries the ACK holds this while it sends. */
	struct vb_spinlock lock;
	_Atomic uint64_t since; /* 0 if no ACK waits */
	struct vb_route route;
	struct vb_packet ack;
	_Atomic uint32_t asked_qpn;
	uint64_t asked_at;
	_Atomic unsigned quick_replies;
} waiting = { .lock = VB_SPINLOCK(VB_RANK_WIRE_ACK) };

static void transmit(struct vb_outbox *outbox, const struct vb_batch_of_packets *batches,
		     unsigned count)
{
	for (unsigned i = 0; vb_capture_is_open() && i < count; i++)
		vb_capture_write(&batches[i], VB_ROCE_PORT, false);
	vb_socket_send(&vb_wire_socket, batches, count);
	outbox->one_by_one = !vb_wire_socket.segments;
}

/* In the order in which a packet moves, so that it cannot slip between the looks. */
static bool has_backlog(void)
{
	return vb_socket_has_input(&vb_wire_socket) || shared->batches % 2 || shared->handed_to;
}

void vb_sender_connect(struct vb_outbox *outbox)
{
	outbox->transmit = transmit;
	outbox->send_window = send_window;
	outbox->has_backlog = has_backlog;
	outbox->censuses = shared->censuses;
	vb_outbox_clear(outbox);
}

void vb_sender_start(const struct vb_socket *socket, struct vb_wire_record *record)
{
	shared = record;
	vb_crc_prepare();
	send_window = vb_socket_send_window(socket);
	vb_spin_init(&first_outbox.in_use, VB_RANK_WIRE_SENDER);
	pool[0] = &first_outbox;
}

static bool try_outbox(unsigned index)
{
	struct pooled_outbox *pooled = pool[index];

	if (!pooled || !vb_spin_try_lock(&pooled->in_use))
		return false;
	own_index = index;
	return true;
}

static void add_outbox(unsigned index)
{
	struct pooled_outbox *added = calloc(1, sizeof(*added)), *none = NULL;

	if (!added)
		return;
	vb_spin_init(&added->in_use, VB_RANK_WIRE_SENDER);
	if (!atomic_compare_exchange_strong(&pool[index], &none, added))
		free(added);
}

static void take_outbox(void)
{
	/* The last one is likely to be in this CPU's cache still. */
	if (try_outbox(own_index))
		return;
	for (unsigned index = 0; index < MOST_OUTBOXES; index++) {
		if (!pool[index])
			add_outbox(index);
		if (try_outbox(index))
			return;
	}
	vb_spin_lock(&first_outbox.in_use);
	own_index = 0;
}

struct vb_outbox *vb_sender_open_outbox(void)
{
	verbena_rank_check(VB_RANK_WIRE_SENDER);
	take_outbox();

	struct vb_outbox *outbox = &pool[own_index]->outbox;

	vb_sender_connect(outbox);
	outbox->one_by_one = !vb_wire_socket.segments;
	return outbox;
}

/*
 * Flushes the outbox, with the waiting ACK if there is one, and releases `waiting.lock`. The ACK
 * counts as waiting until it has left, so that a process does not exit while it is being sent.
 */
static void flush_with_ack(struct vb_outbox *outbox)
{
	if (!waiting.since) {
		vb_spin_unlock(&waiting.lock);
		vb_outbox_flush(outbox);
		return;
	}
	vb_outbox_acknowledge(outbox, &waiting.route, &waiting.ack);
	vb_outbox_flush(outbox);
	atomic_store_explicit(&waiting.since, 0, memory_order_release);
	vb_spin_unlock(&waiting.lock);
}

static void flush_requests(struct vb_outbox *outbox, uint32_t qpn, uint64_t now)
{
	if (qpn && qpn == waiting.asked_qpn) {
		/* A reply waits for the lock, so that it does not overtake its ACK. */
		vb_spin_lock(&waiting.lock);
		if (qpn == waiting.asked_qpn && now < waiting.asked_at + QUICK_REPLY) {
			waiting.quick_replies = VB_MIN(waiting.quick_replies + 1, MOST_COUNTED);
			atomic_store_explicit(&waiting.asked_qpn, 0, memory_order_relaxed);
		}
		flush_with_ack(outbox);
	} else if (waiting.since && vb_spin_try_lock(&waiting.lock)) {
		flush_with_ack(outbox);
	} else {
		vb_outbox_flush(outbox);
	}
}

void vb_sender_close_outbox(uint32_t qpn, uint64_t now)
{
	struct pooled_outbox *own = pool[own_index];

	if (!vb_outbox_is_empty(&own->outbox))
		flush_requests(&own->outbox, qpn, now);
	vb_spin_unlock(&own->in_use);
}

void vb_sender_offer_ack(struct vb_outbox *responses, uint32_t qpn, bool may_wait, uint64_t now)
{
	if (!vb_spin_try_lock(&waiting.lock))
		return;
	/* The last request had no quick reply. */
	if (waiting.asked_qpn)
		waiting.quick_replies = waiting.quick_replies / 2;
	atomic_store_explicit(&waiting.asked_qpn, qpn, memory_order_relaxed);
	waiting.asked_at = now;
	if (waiting.quick_replies >= QUICK_REPLIES && may_wait && !waiting.since) {
		waiting.route = responses->ack_route;
		waiting.ack = responses->ack;
		responses->has_ack = false;
		waiting.since = now;
	}
	vb_spin_unlock(&waiting.lock);
}

void vb_sender_release_ack(uint64_t now)
{
	uint64_t since = waiting.since;

	if (!since || now <= since + QUICK_REPLY)
		return;

	struct vb_outbox *outbox = vb_sender_open_outbox();

	vb_spin_lock(&waiting.lock);
	flush_with_ack(outbox);
	vb_sender_close_outbox(0, VB_NEVER);
}

void vb_sender_expect_no_reply(void)
{
	waiting.quick_replies = 0;
	vb_sender_release_ack(VB_NEVER);
}

void vb_sender_forget(void)
{
	vb_wire_socket.descriptor = (struct vb_descriptor){ 0 };
	for (unsigned index = 1; index < MOST_OUTBOXES; index++)
		free(atomic_exchange(&pool[index], NULL));
	vb_spin_unlock(&first_outbox.in_use);
	vb_spin_unlock(&waiting.lock);
	waiting.since = 0;
}
