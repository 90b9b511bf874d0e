#include "link/roce/sender.h"

#include "base/clock.h"
#include "base/spin.h"
#include "link/roce/capture.h"

#define QUICK_REPLY (30 * VB_MICROSECOND)

enum {
	QUICK_REPLIES = 16,
	/* A late reply halves the count, so a long run survives two interruptions. */
	MOST_COUNTED = 4 * QUICK_REPLIES
};

struct vb_socket vb_wire_socket;

static struct {
	struct vb_spinlock lock;
	struct vb_outbox outbox;
	_Atomic uint64_t ack_waiting_since;
	uint32_t asked_qpn;
	uint64_t asked_at;
	_Atomic unsigned quick_replies;
} sending;

static void transmit(struct vb_outbox *outbox, const struct vb_batch_of_packets *batch)
{
	if (vb_capture_is_open())
		vb_capture_write(batch, VB_ROCE_PORT, false);
	vb_socket_send(&vb_wire_socket, batch);
	outbox->one_by_one = !vb_wire_socket.segments;
}

void vb_sender_connect(struct vb_outbox *outbox)
{
	outbox->transmit = transmit;
	outbox->send_window = sending.outbox.send_window;
	outbox->batch.size = 0;
	outbox->has_ack = false;
}

void vb_sender_start(const struct vb_socket *socket)
{
	sending.lock.rank = VB_RANK_WIRE_SENDER;
	sending.outbox.send_window = vb_socket_send_window(socket);
	vb_sender_connect(&sending.outbox);
}

struct vb_outbox *vb_sender_open_outbox(void)
{
	vb_spin_lock(&sending.lock);
	return &sending.outbox;
}

static void flush_sending(void)
{
	vb_outbox_flush(&sending.outbox);
	atomic_store_explicit(&sending.ack_waiting_since, 0, memory_order_relaxed);
}

void vb_sender_close_outbox(uint32_t qpn, uint64_t now)
{
	if (sending.outbox.batch.size) {
		if (qpn == sending.asked_qpn && now < sending.asked_at + QUICK_REPLY) {
			sending.quick_replies = VB_MIN(sending.quick_replies + 1, MOST_COUNTED);
			sending.asked_qpn = 0;
		}
		flush_sending();
	}
	vb_spin_unlock(&sending.lock);
}

void vb_sender_offer_ack(struct vb_outbox *responses, uint32_t qpn, bool may_wait, uint64_t now)
{
	if (!vb_spin_try_lock(&sending.lock))
		return;
	/* The last request had no quick reply. */
	if (sending.asked_qpn)
		sending.quick_replies = sending.quick_replies / 2;
	sending.asked_qpn = qpn;
	sending.asked_at = now;
	if (sending.quick_replies >= QUICK_REPLIES && may_wait && !sending.outbox.has_ack) {
		vb_outbox_acknowledge(&sending.outbox, &responses->ack_route, &responses->ack);
		responses->has_ack = false;
		sending.ack_waiting_since = now;
	}
	vb_spin_unlock(&sending.lock);
}

void vb_sender_release_ack(uint64_t now)
{
	uint64_t since = sending.ack_waiting_since;

	if (!since || now <= since + QUICK_REPLY)
		return;
	vb_spin_lock(&sending.lock);
	flush_sending();
	vb_spin_unlock(&sending.lock);
}

void vb_sender_expect_no_reply(void)
{
	sending.quick_replies = 0;
	vb_sender_release_ack(VB_NEVER);
}

void vb_sender_forget(void)
{
	vb_wire_socket.descriptor = (struct vb_descriptor){ 0 };
	vb_spin_unlock(&sending.lock);
	sending.ack_waiting_since = 0;
}
