/* Opens the wire link, and decides which thread reads it when. */
#include "link/roce/wire.h"

#include <sched.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "fabric/process.h"
#include "fabric/service.h"
#include "link/roce/capture.h"
#include "link/roce/congestion.h"
#include "link/roce/icrc.h"
#include "link/roce/sharing.h"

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

#define LONGEST_BACK_OFF (64 * VB_MILLISECOND)

enum {
	BATCHES_PER_TURN = 64,
	/* Threads are trusted to go on polling for this fraction of the time that they have. */
	POLLING_PER_TRUST = 8,
};

static void on_readable(struct vb_watch *watch);
static void look_in(struct vb_timer *timer);

static struct vb_wire_record *shared;

static struct {
	struct vb_spinlock lock;
	atomic_bool stands_back, is_mid_poll, is_look_in_due;
	uint64_t stay_until, back_off;
	_Atomic uint64_t polled_at, polling_since;
	struct vb_watch watch;
	struct vb_timer timer;
} service = { .lock = VB_SPINLOCK(VB_RANK_WIRE_SERVICE) };

static bool receive(unsigned batches, uint64_t polling_at)
{
	bool unhindered = vb_receiver_run(batches, polling_at, &service.stands_back);

	if (vb_receiver_holds_packet())
		vb_timer_arm(&service.timer, vb_now() + RECENTLY);
	/* The process that packets wait for may be stopped, and nothing else would tell us. */
	else if (!unhindered && shared->handed_to && !service.is_look_in_due &&
		 !atomic_exchange(&service.is_look_in_due, true))
		vb_timer_arm(&service.timer, vb_now() + LOOK_IN_AFTER);
	return unhindered;
}

static bool is_recent(uint64_t then, uint64_t now)
{
	return then + RECENTLY > now;
}

uint64_t vb_wire_pollers_trusted_for(uint64_t now)
{
	uint64_t since = service.polling_since;

	if (!(service.is_mid_poll || is_recent(service.polled_at, now)) || since > now)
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

	if (vb_receiver_saw_stream())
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
	bool polled = service.is_mid_poll || is_recent(shared->polled_at, now);
	bool neglected = looking_in && !polled && vb_socket_has_input(&vb_wire_socket);

	vb_sender_release_ack(VB_NEVER);

	/* While another holds the lock the socket stays readable, and we would spin on it. */
	bool hindered =
		(!polled || !looking_in || vb_receiver_holds_packet() || shared->handed_to) &&
		!receive(BATCHES_PER_TURN, 0);

	if (!hindered && !polled)
		linger();
	/* Whoever has the lock reads on, so hundreds of others need not keep waking up. */
	service.back_off = hindered && !vb_receiver_holds_packet()
				   ? VB_MIN(2 * service.back_off + RECENTLY / 8, LONGEST_BACK_OFF)
				   : 0;
	now += service.back_off; /* for the timers below */
	vb_spin_lock(&service.lock);
	if (neglected)
		service.stay_until = now + STAY_FOR;
	stand_back(hindered || (polled && now >= service.stay_until), now);
	vb_spin_unlock(&service.lock);
	if (hindered && !polled)
		vb_timer_arm(&service.timer, now + RECENTLY);
	if (!service.stands_back)
		vb_sender_release_ack(VB_NEVER);
}

static void on_readable(struct vb_watch *watch VB_UNUSED)
{
	serve(false);
}

static void look_in(struct vb_timer *timer VB_UNUSED)
{
	service.is_look_in_due = false;
	serve(true);
}

void vb_wire_attend(void)
{
	if (!vb_wire_is_open())
		return;
	vb_process_get(vb_self)->is_absent = false;
	if (shared->handed_to == vb_self)
		serve(false);
}

static void note_poll(uint64_t now)
{
	if (shared->is_shared)
		atomic_store_explicit(&vb_process_get(vb_self)->polled_wire_at, now,
				      memory_order_relaxed);
	atomic_store_explicit(&service.polled_at, now, memory_order_relaxed);
	if (now > atomic_load_explicit(&shared->polled_at, memory_order_relaxed) + RECENTLY / 8)
		atomic_store_explicit(&shared->polled_at, now, memory_order_relaxed);
}

bool vb_wire_poll(void)
{
	uint32_t batches = shared->batches;
	uint64_t now = vb_now();

	if (!is_recent(atomic_load_explicit(&service.polled_at, memory_order_relaxed), now))
		atomic_store_explicit(&service.polling_since, now, memory_order_relaxed);
	note_poll(now);
	vb_sender_release_ack(now);
	/* Among several processes, one that loses the CPU with the lock holds up the rest. */
	if (shared->is_shared && !shared->handed_to && !vb_socket_has_input(&vb_wire_socket))
		return false;
	atomic_store_explicit(&service.is_mid_poll, true, memory_order_relaxed);
	receive(1, now);
	atomic_store_explicit(&service.is_mid_poll, false, memory_order_relaxed);
	if (shared->batches == batches)
		return false;
	/* An ACK can set off so much sending that it would look like a pause. */
	note_poll(vb_now());
	return true;
}

void vb_wire_drain(void)
{
	receive(BATCHES_PER_TURN, 0);
}

void vb_wire_drain_surely(void)
{
	uint64_t deadline = vb_now() + STAY_FOR;

	for (unsigned rounds = 0; !receive(BATCHES_PER_TURN, 0) && vb_now() < deadline;)
		vb_back_off(&rounds);
}

void vb_wire_stop_polling(void)
{
	uint64_t now = vb_now();

	service.polling_since = now;
	vb_spin_lock(&service.lock);
	service.stay_until = now + STAY_FOR;
	stand_back(false, now);
	vb_spin_unlock(&service.lock);
	vb_sender_expect_no_reply();
}

bool vb_wire_open(const struct vb_receiver_handlers *handlers, struct vb_error *error)
{
	const struct vb_settings *settings = vb_settings();
	bool is_loopback = !settings->netdev[0];

	if (vb_wire_is_open() || (is_loopback && !vb_settings_force_wire(settings)))
		return true;
	if (settings->capture[0] && !vb_capture_is_open() &&
	    !vb_capture_open(settings->capture, error))
		return false;

	struct vb_descriptor udp =
		vb_sharing_join(is_loopback ? NULL : vb_own_interfaces(), &shared, error);
	struct vb_socket opened;

	if (!vb_descriptor_is_set(udp))
		return false;
	vb_socket_adopt(&opened, udp, vb_own_interfaces(), is_loopback);
	vb_socket_loop_multicast(&opened, vb_settings_force_wire(settings));
	if (vb_capture_is_open())
		vb_socket_report_whole_routes(&opened);
	vb_sender_start(&opened, shared);
	vb_receiver_start(shared, handlers);
	service.watch = (struct vb_watch){ udp, on_readable };
	service.timer.fire = look_in;
	vb_wire_socket = opened;
	return !vb_service_watch(&service.watch) ||
	       vb_fail(error, errno, "cannot watch the UDP socket: %m");
}

/* In a forked child other threads' locks died with them. vb_wire_open() sets up the rest again. */
static void close_wire(void)
{
	vb_capture_close();
	vb_sharing_forget();
	if (!vb_wire_is_open())
		return;
	vb_congestion_forget();
	vb_sender_forget();
	vb_receiver_forget();
	vb_spin_unlock(&service.lock);
	service.stands_back = false;
	service.is_mid_poll = false;
	service.is_look_in_due = false;
}

static void leave(void)
{
	if (vb_wire_is_open())
		vb_sender_release_ack(VB_NEVER);
	close_wire();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_LINK,
			      &(struct vb_lifecycle_hooks){ .child = close_wire, .leave = leave });
	vb_exit_register(VB_ROOM_LINK, vb_receiver_finish_at_exit);
}
