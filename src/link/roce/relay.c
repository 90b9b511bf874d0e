/* Passes the turn to read the host's socket, and packets with it, between processes. */
#include "link/roce/relay.h"

#include "base/clock.h"
#include "fabric/lock.h"
#include "transport/words.h"

/* A process that polls finds its packets sooner than a wake-up would reach it. */
#define WAKE_AFTER (10 * VB_MICROSECOND)
/* Asking the kernel whether a process is stopped takes three system calls. */
#define SUSPECT_AFTER (5 * VB_MILLISECOND)
/* The owner may be frozen, or in a pid namespace that we cannot see into. */
#define GIVE_UP_AFTER (100 * VB_MILLISECOND)

/*
 * A process that lost its turn while stopped may go on writing this. So the taker trusts only its
 * own copy, in which the ICRCs show any damage.
 */
struct parcel {
	struct vb_inbox inbox;
	uint8_t bytes[VB_LARGEST_DATAGRAM];
};

_Static_assert(sizeof(struct parcel) <= sizeof(struct vb_wire_parcel), "the fabric holds a parcel");

/* Whom we last found in our way. Only the thread that receives uses it. */
static struct {
	vb_pid process;
	uint32_t batches;
	uint64_t since;
} obstacle;

static struct parcel *parcel_of(const struct vb_wire_record *wire)
{
	return (struct parcel *)&vb_fabric->parcels[wire - vb_fabric->wires];
}

static bool is_stopped_in_our_way(const struct vb_wire_record *wire, vb_pid process, uint64_t now)
{
	uint32_t batches = wire->batches;
	bool is_same = obstacle.process == process && obstacle.batches == batches;

	if (is_same && now - obstacle.since < SUSPECT_AFTER)
		return false;
	obstacle.process = process;
	obstacle.batches = batches;
	obstacle.since = now;
	return is_same && vb_process_is_suspended(process);
}

/* The wake-up has it clear the mark as soon as it runs again. */
static void mark_absent(vb_pid process)
{
	vb_process_get(process)->is_absent = true;
	vb_process_wake(process);
}

static void wake_once(struct vb_wire_record *wire, vb_pid owner)
{
	if (!wire->has_woken && !atomic_exchange(&wire->has_woken, true))
		vb_process_wake(owner);
}

static bool awaits_another(struct vb_wire_record *wire)
{
	vb_pid owner = wire->handed_to;

	if (vb_likely(!owner) || !vb_relay_is_due_to(owner))
		return false;

	uint64_t handed_at = wire->handed_at, now = vb_now();

	if (now > handed_at + WAKE_AFTER)
		wake_once(wire, owner);
	if (now < handed_at + GIVE_UP_AFTER && !is_stopped_in_our_way(wire, owner, now))
		return true;
	mark_absent(owner);
	return false;
}

VB_COLD static bool take_turn_from_stopped(struct vb_wire_record *wire)
{
	vb_pid holder = wire->receiver.holder;

	if (!holder || !is_stopped_in_our_way(wire, holder, vb_now()) ||
	    !atomic_compare_exchange_strong(&wire->receiver.holder, &holder, vb_self))
		return false;
	mark_absent(holder);
	return true;
}

bool vb_relay_take_turn(struct vb_wire_record *wire)
{
	if (awaits_another(wire) ||
	    (vb_lock_try(&wire->receiver) == VB_LOCK_BUSY && !take_turn_from_stopped(wire)))
		return false;
	/* The reader before us may have left packets since we looked. */
	if (vb_likely(!wire->handed_to) || !vb_relay_is_due_to(wire->handed_to))
		return true;
	vb_relay_end_turn(wire);
	return false;
}

void vb_relay_end_turn(struct vb_wire_record *wire)
{
	vb_pid self = vb_self;

	atomic_compare_exchange_strong(&wire->receiver.holder, &self, 0);
}

bool vb_relay_take(struct vb_wire_record *wire, struct vb_inbox *inbox)
{
	const struct parcel *parcel = parcel_of(wire);
	vb_pid owner = wire->handed_to;

	if (vb_likely(!owner))
		return false;

	struct vb_inbox taken = parcel->inbox;
	struct vb_batch_of_packets *batch = &taken.batch;

	batch->bytes = inbox->batch.bytes;
	batch->size = VB_MIN(batch->size, sizeof(parcel->bytes));
	batch->segment = VB_MAX(batch->segment, (size_t)1);
	taken.done = VB_MIN(taken.done, batch->size);
	memcpy(batch->bytes + taken.done, parcel->bytes + taken.done, batch->size - taken.done);
	if (!vb_relay_has_turn(wire) ||
	    !atomic_compare_exchange_strong(&wire->handed_to, &owner, 0))
		taken.done = batch->size = 0;
	*inbox = taken;
	return true;
}

void vb_relay_give(struct vb_wire_record *wire, const struct vb_inbox *inbox, vb_pid owner)
{
	struct parcel *parcel = parcel_of(wire);
	uint64_t now = vb_now();

	if (!vb_relay_has_turn(wire))
		return;
	parcel->inbox = *inbox;
	memcpy(parcel->bytes + inbox->done, inbox->batch.bytes + inbox->done,
	       inbox->batch.size - inbox->done);
	wire->handed_at = now;
	wire->has_woken = false;
	wire->handed_to = owner;
	vb_relay_end_turn(wire);
	if (now > vb_process_get(owner)->polled_wire_at + WAKE_AFTER)
		wake_once(wire, owner);
}
