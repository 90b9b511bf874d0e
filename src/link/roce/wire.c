#include "link/roce/wire.h"

#include <sched.h>
#include <unistd.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/fork.h"
#include "fabric/service.h"
#include "link/roce/capture.h"
#include "link/roce/icrc.h"
#include "link/roce/sharing.h"
#include "transport/responder.h"

/*
 * Waking the service thread for each packet would cost a polling program most of its speed. While
 * some thread of the host polls, the service thread stands back and only looks in now and then.
 */
#define RECENTLY (100 * VB_MICROSECOND)
#define LOOK_IN_AFTER VB_MILLISECOND
#define LOOK_IN_AT_LEAST_EVERY (8 * VB_MILLISECOND)
/* In a stream it waits awake for this long, as waking it would cost the sender more. */
#define LINGER (60 * VB_MICROSECOND)
/* After packets were left waiting, it stays for this long. */
#define STAY_FOR (20 * VB_MILLISECOND)

/* A QP that keeps replying this quickly has its ACKs wait, to share a system call with the reply.
 */
#define QUICK_REPLY (30 * VB_MICROSECOND)
/* A packet whose receiver stays busy for this long is dropped. */
#define LONGEST_HOLD (100 * VB_MILLISECOND)
/* The receiver may be stopped. */
#define LONGEST_BATCH (50 * VB_MILLISECOND)
#define LONGEST_DEFERENCE (64 * VB_MILLISECOND)
/* A signal handler may call exit() in the very thread that is receiving. */
#define LONGEST_EXIT VB_SECOND

enum {
	QUICK_REPLIES = 16,
	BATCHES_PER_TURN = 64,
	SMALLEST_STREAM_BATCH = 16 << 10,
	/* Threads are trusted to go on polling for this fraction of the time that they have. */
	POLLING_PER_TRUST = 8,
	LARGEST_DATAGRAM = 1 << 16,
	ACK_SIZE = VB_BTH_SIZE + 4 + VB_ICRC_SIZE
};

static void transmit(struct vb_outbox *outbox, const struct vb_batch_of_packets *batch);
static void on_readable(struct vb_watch *watch);
static void look_in(struct vb_timer *timer);

struct vb_socket vb_wire_socket = { .fd = -1 };

static struct vb_wire_handlers handlers;
static struct vb_wire_record *shared;
static int capture_fd = -1;

static struct {
	struct vb_spinlock lock;
	struct vb_outbox outbox;
	_Atomic uint64_t ack_waiting_since;
	uint32_t asked_qpn;
	uint64_t asked_at;
	_Atomic unsigned quick_replies;
} sending;

static struct {
	struct vb_spinlock lock;
	struct vb_outbox outbox;
	struct vb_arrival arrival;
	struct vb_batch_of_packets batch;
	size_t done;		     /* bytes of the batch */
	_Atomic uint64_t held_since; /* if a packet is waiting, and we have kept the host's lock */
	atomic_bool is_streaming;
	uint8_t bytes[LARGEST_DATAGRAM];
} receiving;

static struct {
	struct vb_spinlock lock;
	atomic_bool stands_back;
	uint64_t stay_until, deference;
	_Atomic uint64_t polled_at, polling_since;
	struct vb_watch watch;
	struct vb_timer timer;
} service;

static void transmit(struct vb_outbox *outbox, const struct vb_batch_of_packets *batch)
{
	if (capture_fd >= 0)
		vb_capture_write(capture_fd, batch, VB_ROCE_PORT, false);
	vb_socket_send(&vb_wire_socket, batch);
	outbox->one_by_one = !vb_wire_socket.segments;
}

struct vb_outbox *vb_wire_open_outbox(void)
{
	vb_spin_lock(&sending.lock);
	return &sending.outbox;
}

static void flush_sending(void)
{
	vb_outbox_flush(&sending.outbox);
	atomic_store_explicit(&sending.ack_waiting_since, 0, memory_order_relaxed);
}

void vb_wire_close_outbox(uint32_t qpn, uint64_t now)
{
	if (sending.outbox.batch.size) {
		if (qpn == sending.asked_qpn && now < sending.asked_at + QUICK_REPLY) {
			sending.quick_replies = VB_MIN(sending.quick_replies + 1, QUICK_REPLIES);
			sending.asked_qpn = 0;
		}
		flush_sending();
	}
	vb_spin_unlock(&sending.lock);
}

static void send_waiting_ack(void)
{
	vb_spin_lock(&sending.lock);
	flush_sending();
	vb_spin_unlock(&sending.lock);
}

/* `now` is 0 unless the caller is polling. */
static void send_responses(uint64_t now)
{
	struct vb_outbox *responses = &receiving.outbox;

	if (now && responses->has_ack && !responses->batch.size &&
	    vb_spin_try_lock(&sending.lock)) {
		/* The last request had no quick reply. */
		if (sending.asked_qpn)
			sending.quick_replies = 0;
		sending.asked_qpn = receiving.arrival.asked;
		sending.asked_at = now;
		if (sending.quick_replies == QUICK_REPLIES && service.stands_back &&
		    !sending.outbox.has_ack) {
			vb_outbox_acknowledge(&sending.outbox, &responses->ack_route,
					      &responses->ack);
			responses->has_ack = false;
			sending.ack_waiting_since = now;
		}
		vb_spin_unlock(&sending.lock);
	}
	vb_outbox_flush(responses);
}

static void tell_requester(struct vb_arrival *arrival, uint32_t qpn, vb_pid owner)
{
	if (qpn && owner == vb_self)
		handlers.answered(qpn);
	else if (qpn && arrival->wake_owner)
		vb_process_wake(owner);
}

static bool take_packet(size_t at, size_t size)
{
	struct vb_arrival *arrival = &receiving.arrival;
	uint32_t earlier = arrival->answered;
	vb_pid earlier_owner = arrival->answered_owner;

	arrival->likely_ip_id = (uint16_t)(at / receiving.batch.segment);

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

static bool ends_in_ack(const struct vb_batch_of_packets *batch)
{
	struct vb_packet last;

	return batch->size == batch->segment + ACK_SIZE &&
	       vb_packet_parse(&last, batch->bytes + batch->segment, ACK_SIZE) &&
	       last.kind == VB_PACKET_ACK;
}

static bool read_batch(void)
{
	struct vb_batch_of_packets *batch = &receiving.batch;
	struct vb_arrival *arrival = &receiving.arrival;

	if (!vb_socket_receive(&vb_wire_socket, batch, sizeof(receiving.bytes),
			       &arrival->source_port))
		return false;
	atomic_store_explicit(&shared->batches, shared->batches | 1, memory_order_relaxed);
	if (batch->size >= SMALLEST_STREAM_BATCH)
		atomic_store_explicit(&receiving.is_streaming, true, memory_order_relaxed);
	receiving.done = 0;
	arrival->route = batch->route;
	if (!batch->size)
		vb_roce_drop(VB_DROP_MALFORMED);
	/* Our own were captured as they were sent. */
	if (capture_fd >= 0 && vb_interface_index_of(batch->route.source) < 0)
		vb_capture_write(capture_fd, batch, arrival->source_port, true);
	/* An ACK that waited for a reply goes first, so that completions keep their natural order.
	 */
	if (ends_in_ack(batch) && take_packet(batch->segment, ACK_SIZE)) {
		batch->size = batch->segment;
		report_answers();
	}
	return true;
}

/* False if a packet has to wait. */
static bool work_through_batch(void)
{
	const struct vb_batch_of_packets *batch = &receiving.batch;

	while (receiving.done < batch->size) {
		size_t size = VB_MIN(batch->segment, batch->size - receiving.done);

		if (!take_packet(receiving.done, size)) {
			if (!receiving.held_since)
				receiving.held_since = vb_now();
			if (vb_now() - receiving.held_since < LONGEST_HOLD)
				return false;
			vb_roce_drop(VB_DROP_REFUSED);
		}
		atomic_store_explicit(&receiving.held_since, 0, memory_order_relaxed);
		receiving.arrival.last_listener = 0;
		receiving.done += size;
	}
	return true;
}

/* A receiver died with a packet half executed. Better an error than doing it twice. */
static void fail_interrupted_qp(struct vb_guard *guard)
{
	struct vb_arena *arena;
	struct vb_qp_record *qp =
		vb_number_find(guard, VB_TABLE_QP, atomic_exchange(&shared->serving, 0), &arena);

	if (qp && vb_is_reliable(qp->type) && vb_qp_fail(qp)) {
		vb_object_raise(&qp->object, IBV_EVENT_QP_FATAL);
		vb_process_alert(qp->object.owner, VB_ATTENTION_QUEUES);
	}
	vb_guard_drop_all(guard);
}

static bool take_host_lock(void)
{
	if (receiving.held_since)
		return true;

	enum vb_lock_result result = vb_lock_try(&shared->receiver);

	if (result == VB_LOCK_INHERITED)
		fail_interrupted_qp(receiving.arrival.guard);
	return result != VB_LOCK_BUSY;
}

/* False if somebody else is receiving, or a packet is waiting. */
static bool receive(unsigned batches, uint64_t polling_at)
{
	struct vb_guard *guard = vb_guard_get();
	bool unhindered = false;

	if (!guard || !vb_spin_try_lock(&receiving.lock))
		return false;
	receiving.arrival.guard = guard;
	if (take_host_lock()) {
		for (unhindered = true;
		     unhindered && batches-- && (receiving.held_since || read_batch());) {
			unhindered = work_through_batch();
			send_responses(polling_at);
			report_answers();
			atomic_store_explicit(&shared->batches, (shared->batches | 1) + 1,
					      memory_order_release);
		}
		if (unhindered)
			vb_lock_release(&shared->receiver);
		else
			vb_timer_arm(&service.timer, vb_now() + RECENTLY);
	}
	vb_spin_unlock(&receiving.lock);
	return unhindered;
}

static bool is_recent(uint64_t then, uint64_t now)
{
	return then + RECENTLY > now;
}

uint64_t vb_wire_pollers_trusted_for(uint64_t now)
{
	uint64_t since = service.polling_since;

	if (!is_recent(service.polled_at, now) || since > now)
		return 0;
	return VB_MIN((now - since) / POLLING_PER_TRUST, LOOK_IN_AT_LEAST_EVERY);
}

static uint64_t time_to_look_in(uint64_t now)
{
	uint64_t trusted = vb_wire_pollers_trusted_for(now);

	if (!is_recent(service.polled_at, now) && is_recent(shared->polled_at, now))
		return now + LOOK_IN_AT_LEAST_EVERY;
	return now + VB_MAX(trusted, LOOK_IN_AFTER);
}

static void linger(void)
{
	uint64_t start = vb_now();

	if (atomic_exchange(&receiving.is_streaming, false))
		while (!vb_socket_has_input(&vb_wire_socket) && vb_now() - start < LINGER)
			sched_yield();
}

/* With the service's lock. */
static void stand_back(bool wanted, uint64_t now)
{
	if (wanted && !service.stands_back)
		vb_service_unwatch(&service.watch);
	else if (!wanted && service.stands_back)
		vb_service_watch(&service.watch);
	service.stands_back = wanted;
	if (wanted)
		vb_timer_arm(&service.timer, time_to_look_in(now));
}

static void serve(bool looking_in)
{
	uint64_t now = vb_now();
	bool polled = is_recent(shared->polled_at, now);
	bool neglected = looking_in && !polled && vb_socket_has_input(&vb_wire_socket);

	if (sending.ack_waiting_since)
		send_waiting_ack();

	/* While another holds the lock the socket stays readable, and we would spin on it. */
	bool hindered =
		(!polled || !looking_in || receiving.held_since) && !receive(BATCHES_PER_TURN, 0);

	if (!hindered && !polled)
		linger();
	/* Whoever has the lock reads on, so hundreds of others need not keep waking up. */
	service.deference =
		hindered && !receiving.held_since
			? VB_MIN(2 * service.deference + RECENTLY / 8, LONGEST_DEFERENCE)
			: 0;
	now += service.deference; /* for the timers below */
	vb_spin_lock(&service.lock);
	if (neglected)
		service.stay_until = now + STAY_FOR;
	stand_back(hindered || (polled && now >= service.stay_until), now);
	vb_spin_unlock(&service.lock);
	if (hindered && !polled)
		vb_timer_arm(&service.timer, now + RECENTLY);
	if (!service.stands_back && sending.ack_waiting_since)
		send_waiting_ack();
}

static void on_readable(struct vb_watch *watch VB_UNUSED)
{
	serve(false);
}

static void look_in(struct vb_timer *timer VB_UNUSED)
{
	serve(true);
}

bool vb_wire_poll(void)
{
	uint32_t batches = shared->batches;
	uint64_t now = vb_now();
	uint64_t waiting_since =
		atomic_load_explicit(&sending.ack_waiting_since, memory_order_relaxed);

	if (!is_recent(atomic_load_explicit(&service.polled_at, memory_order_relaxed), now))
		atomic_store_explicit(&service.polling_since, now, memory_order_relaxed);
	atomic_store_explicit(&service.polled_at, now, memory_order_relaxed);
	if (now > atomic_load_explicit(&shared->polled_at, memory_order_relaxed) + RECENTLY / 8)
		atomic_store_explicit(&shared->polled_at, now, memory_order_relaxed);
	if (waiting_since && now > waiting_since + QUICK_REPLY)
		send_waiting_ack();
	/* Among several processes, one that loses the CPU with the lock holds up the rest. */
	if (!shared->is_shared || vb_socket_has_input(&vb_wire_socket))
		receive(1, now);
	return shared->batches != batches;
}

void vb_wire_drain(void)
{
	receive(BATCHES_PER_TURN, 0);
}

void vb_wire_await_responses(void)
{
	uint32_t batch = shared->batches;
	uint64_t start = batch % 2 ? vb_now() : 0;
	unsigned rounds = 0;

	while (start && shared->batches == batch && vb_now() - start < LONGEST_BATCH)
		vb_back_off(&rounds);
}

void vb_wire_stop_polling(void)
{
	uint64_t now = vb_now();

	/* Programs that wait for events count on a send's completion coming before the reply's. */
	sending.quick_replies = 0;
	service.polling_since = now;
	vb_spin_lock(&service.lock);
	service.stay_until = now + STAY_FOR;
	stand_back(false, now);
	vb_spin_unlock(&service.lock);
	if (sending.ack_waiting_since)
		send_waiting_ack();
}

static void prepare_outbox(struct vb_outbox *outbox, unsigned window)
{
	outbox->transmit = transmit;
	outbox->window = window;
	outbox->batch.size = 0;
	outbox->has_ack = false;
}

bool vb_wire_open(const struct vb_wire_handlers *wanted, struct vb_error *error)
{
	const struct vb_settings *settings = vb_settings();
	bool is_loopback = !settings->netdev[0];

	if (vb_wire_is_open() || (is_loopback && !vb_settings_force_wire(settings)))
		return true;
	if (!vb_icrc_init(error))
		return false;
	if (settings->capture[0] && capture_fd < 0 &&
	    (capture_fd = vb_capture_open(settings->capture, error)) < 0)
		return false;

	int fd = vb_sharing_join(is_loopback ? NULL : vb_interface(), &shared, error);
	struct vb_socket opened;

	if (fd < 0)
		return false;
	vb_socket_adopt(&opened, fd, vb_interface(), is_loopback);
	vb_socket_loop_multicast(&opened, vb_settings_force_wire(settings));
	handlers = *wanted;
	prepare_outbox(&sending.outbox, vb_socket_window(&opened));
	prepare_outbox(&receiving.outbox, sending.outbox.window);
	receiving.arrival = (struct vb_arrival){ .outbox = &receiving.outbox,
						 .serving = &shared->serving,
						 .manage = handlers.manage };
	receiving.batch.bytes = receiving.bytes;
	service.watch = (struct vb_watch){ fd, on_readable };
	service.timer.fire = look_in;
	vb_wire_socket = opened;
	return !vb_service_watch(&service.watch) ||
	       vb_fail(error, errno, "cannot watch the UDP socket: %m");
}

/* Other threads' locks died with them, and vb_wire_open() sets up the rest again. */
static void forget_parent(void)
{
	vb_sharing_forget();
	if (!vb_wire_is_open())
		return;
	vb_wire_socket.fd = -1;
	vb_spin_unlock(&sending.lock);
	vb_spin_unlock(&receiving.lock);
	vb_spin_unlock(&service.lock);
	sending.ack_waiting_since = receiving.held_since = 0;
	service.stands_back = false;
}

__attribute__((constructor)) static void handle_forks(void)
{
	vb_fork_register(VB_FORK_LINK, &(struct vb_fork_hooks){ .child = forget_parent });
}

__attribute__((destructor(103))) static void finish_at_exit(void)
{
	uint64_t start = vb_now();

	/* Ending in the middle of a packet would fail its QP, which may be another process's. */
	while (!vb_spin_try_lock(&receiving.lock) && vb_now() - start < LONGEST_EXIT)
		sched_yield();
	if (sending.ack_waiting_since)
		send_waiting_ack();
}
