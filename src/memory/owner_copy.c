/* Has a region's owner copy its bytes, through a slot in the fabric. Both ends are here. */
#include "memory/owner_copy.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "fabric/lock.h"
#include "memory/registry.h"
#include "memory/state.h"

/* A request that gives up starts again from its first byte, so a busy machine gets ample time. */
#define TIMEOUT (250 * VB_MILLISECOND)
#define TIMEOUT_IF_SILENT (2 * VB_MILLISECOND)
#define RETRY_AFTER (10 * VB_MILLISECOND)

enum stage {
	IDLE,
	ASKED,
	COPYING,
};

enum action {
	READ,
	WRITE,
	ATOMIC, /* plus the enum vb_atomic_op */
};

static uint64_t state_of(vb_pid owner, enum stage stage)
{
	return (uint64_t)owner << 32 | stage;
}

static bool advance(struct vb_copy_slot *slot, uint64_t from, uint64_t to)
{
	return atomic_compare_exchange_strong(&slot->state, &from, to);
}

/* Under the registry's lock, so a deregistration waits for it even if the asker has given up. */
static int carry_out(struct vb_copy_slot *slot)
{
	const struct vb_record *record = vb_record_find(slot->region_address, slot->region_serial);
	uint64_t offset = slot->offset;
	uint32_t length = slot->length, action = slot->action;
	static struct vb_peer self;

	if (!record || !vb_record_is_current(record))
		return EFAULT;

	const struct vb_reach reach = { record->region, &self, vb_exchange_own_descriptors() };
	struct vb_range bytes = { reach.region->address + offset,
				  reach.region->address + offset + length };

	if (length > sizeof(slot->bytes) ||
	    vb_range_size(vb_range_common(bytes, record->pages.range)) != length)
		return EFAULT;
	if (action >= ATOMIC)
		return vb_reach_atomic(&reach, offset, action - ATOMIC, slot->operand, slot->swap,
				       &slot->operand);
	return vb_reach_transfer(&reach, offset, slot->bytes, length, action == WRITE);
}

void vb_owner_copy_serve(void)
{
	const uint64_t asked = state_of(vb_self, ASKED);
	struct vb_copy_slot *slot = vb_fabric->copy_slots;

	for (uint32_t count = atomic_load(&vb_fabric->copy_slot_count); count--; slot++) {
		if (atomic_load(&slot->state) != asked)
			continue;
		vb_registry_lock();
		if (advance(slot, asked, state_of(vb_self, COPYING))) {
			/* A dead asker's guard no longer keeps the key from being invalidated. */
			slot->result =
				vb_process_alive(slot->asker.holder) ? carry_out(slot) : ESRCH;
			atomic_store(&slot->state, IDLE);
		}
		vb_registry_unlock();
	}
}

/* An earlier asker may have died, or have given up on an owner that was stopped in mid-copy. */
static bool make_idle(struct vb_copy_slot *slot)
{
	uint64_t state = atomic_load(&slot->state);

	return ((uint32_t)state != COPYING || !vb_process_alive((vb_pid)(state >> 32))) &&
	       advance(slot, state, IDLE);
}

static int take_slot(struct vb_copy_slot **taken)
{
	for (uint32_t index = 0; index < VB_COPY_SLOTS; index++) {
		struct vb_copy_slot *slot = &vb_fabric->copy_slots[index];

		if (!vb_fabric_extend(&vb_fabric->copy_slot_count, index + 1, vb_fabric->copy_slots,
				      sizeof(*slot))) {
			if (!index)
				return ENOMEM;
			break;
		}
		if (vb_lock_try(&slot->asker) == VB_LOCK_BUSY)
			continue;
		if (make_idle(slot)) {
			*taken = slot;
			return 0;
		}
		vb_lock_release(&slot->asker);
	}
	vb_exchange_retry_in(VB_MILLISECOND);
	return EAGAIN;
}

static int ask(const struct vb_reach *reach, struct vb_copy_slot *slot, uint64_t offset,
	       uint32_t length, uint32_t action)
{
	const vb_pid owner = reach->region->owner;
	const uint64_t deadline =
		vb_now() + (reach->owner->is_silent ? TIMEOUT_IF_SILENT : TIMEOUT);
	bool told = false;

	slot->region_address = reach->region->address;
	slot->region_serial = reach->region->state >> VB_STATE_SERIAL_SHIFT;
	slot->offset = offset;
	slot->length = length;
	slot->action = action;
	atomic_store(&slot->state, state_of(owner, ASKED));
	for (unsigned rounds = 0; atomic_load(&slot->state) != IDLE; vb_back_off(&rounds)) {
		told = told || vb_exchange_tell_copy(owner);
		/*
		 * Serve requests made of us meanwhile. Our service thread may be unable to, because
		 * it is the caller or is waiting for one of the caller's locks.
		 */
		vb_owner_copy_serve();
		if (!vb_process_alive(owner) && atomic_load(&slot->state) != IDLE)
			return ESRCH;
		/*
		 * Give up at the deadline, unless the owner has begun on a single word. That may be
		 * an atomic, which must not be repeated.
		 */
		if (vb_now() > deadline &&
		    (advance(slot, state_of(owner, ASKED), IDLE) || length > sizeof(uint64_t))) {
			reach->owner->is_silent = true;
			vb_exchange_retry_in(RETRY_AFTER);
			return EAGAIN;
		}
	}
	reach->owner->is_silent = false;
	return slot->result;
}

int vb_owner_copy(const struct vb_reach *reach, uint64_t offset, char *bytes, uint32_t length,
		  bool writing)
{
	struct vb_copy_slot *slot = NULL;
	int err = take_slot(&slot);

	if (err)
		return err;
	for (uint32_t at = 0, piece; !err && at < length; at += piece) {
		piece = VB_MIN(length - at, (uint32_t)sizeof(slot->bytes));
		if (writing)
			memcpy(slot->bytes, bytes + at, piece);
		err = ask(reach, slot, offset + at, piece, writing ? WRITE : READ);
		if (!err && !writing)
			memcpy(bytes + at, slot->bytes, piece);
	}
	vb_lock_release(&slot->asker);
	return err;
}

int vb_owner_atomic(const struct vb_reach *reach, uint64_t offset, enum vb_atomic_op op,
		    uint64_t operand, uint64_t swap, uint64_t *original)
{
	struct vb_copy_slot *slot = NULL;
	int err = take_slot(&slot);

	if (err)
		return err;
	slot->operand = operand;
	slot->swap = swap;
	err = ask(reach, slot, offset, sizeof(uint64_t), ATOMIC + op);
	if (!err)
		*original = slot->operand;
	vb_lock_release(&slot->asker);
	return err;
}
