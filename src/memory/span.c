/* Copies and atomics on bytes that this process may have no pointer to. */
#include <errno.h>

#include "base/clock.h"
#include "base/random.h"
#include "fabric/guard.h"
#include "fabric/shortage.h"
#include "fabric/word_lock.h"
#include "memory/reach.h"
#include "memory/state.h"
#include "memory/system.h"

#define LOCK_RETRY (100 * VB_MICROSECOND)

enum {
	BOUNCE_SIZE = 16384,
	WORD = sizeof(uint64_t),
};

/*
 * Turns an errno value into a span's result. If this process is short of memory or descriptors, the
 * region is not at fault, so the request is retried.
 */
static int result_of(int err, int fault)
{
	if (err != ENOMEM && err != EMFILE && err != ENFILE)
		return err == EFAULT ? fault : err;
	vb_shortage_note(VB_NEED_MEMORY, err);
	vb_exchange_retry_in(VB_MILLISECOND);
	return EAGAIN;
}

static int read_span(const struct vb_reach *reach, const struct vb_span *from, uint32_t at,
		     char *bytes, uint32_t length)
{
	return result_of(vb_reach_transfer(reach, from->offset + at, bytes, length, false),
			 VB_FAULT_FROM);
}

static int write_span(const struct vb_reach *reach, const struct vb_span *to, uint32_t at,
		      char *bytes, uint32_t length)
{
	return result_of(vb_reach_transfer(reach, to->offset + at, bytes, length, true),
			 VB_FAULT_TO);
}

/* The kernel copies in no set order, so the last byte is fetched by itself. */
static int read_in_order(const struct vb_reach *source, const struct vb_span *from, char *to)
{
	char tail[256];
	uint32_t last = from->length <= sizeof(tail) ? from->length : 1;
	uint32_t first = from->length - last;
	int err = read_span(source, from, 0, to, first);

	if (!err)
		err = read_span(source, from, first, tail, last);
	if (!err)
		vb_copy_in_order(to + first, tail, last);
	return err;
}

/* Not inlined, so that only this case needs the stack. */
VB_APART static int bounce(const struct vb_reach *target, const struct vb_span *to,
			   const struct vb_reach *source, const struct vb_span *from)
{
	char buffer[BOUNCE_SIZE];
	int err = 0;

	for (uint32_t at = 0, length; !err && at < to->length; at += length) {
		length = VB_MIN(to->length - at, (uint32_t)BOUNCE_SIZE);
		err = read_span(source, from, at, buffer, length);
		if (!err)
			err = write_span(target, to, at, buffer, length);
	}
	return err;
}

int vb_span_copy_indirect(const struct vb_span *to, const struct vb_span *from)
{
	struct vb_reach target = { 0 }, source = { 0 };
	int err = 0;

	if (!to->length)
		return 0;
	if (!to->bytes)
		err = result_of(vb_reach_open(&target, to->region), VB_FAULT_TO);
	if (!err && !from->bytes)
		err = result_of(vb_reach_open(&source, from->region), VB_FAULT_FROM);
	if (err)
		return err;
	if (from->bytes)
		return write_span(&target, to, 0, from->bytes, to->length);
	return to->bytes ? read_in_order(&source, from, to->bytes)
			 : bounce(&target, to, &source, from);
}

struct atomic {
	enum vb_atomic_op op;
	uint64_t operand, swap;
	uint64_t original;
};

static bool is_aligned(const char *bytes)
{
	return (uintptr_t)bytes % WORD == 0;
}

static void apply_on_cpu(struct atomic *atomic, char *bytes)
{
	atomic->original = vb_word_atomic(bytes, atomic->op, atomic->operand, atomic->swap);
}

/* The name under which a guard holds the word. */
static uint32_t name_of(const struct vb_span *target)
{
	const struct vb_region *region = target->region;
	uint64_t word = (region->address + target->offset) / WORD + ((uint64_t)region->owner << 32);

	return VB_GUARD_WORD | (uint32_t)(word * UINT64_C(0x9e3779b97f4a7c15) >> 34);
}

static int retry_for_lock(void)
{
	vb_exchange_retry_in(LOCK_RETRY);
	return EAGAIN;
}

static int apply_by_copying(struct atomic *atomic, const struct vb_span *target)
{
	_Alignas(WORD) char bytes[WORD];
	struct vb_span copy = { .bytes = bytes, .length = WORD }, word = *target;

	/* An atomic that began before this region was registered may have taken no lock. */
	if (target->region && (target->region->state & VB_STATE_BESIDE_SHARED_PART) &&
	    vb_guard_is_held(name_of(target)))
		return retry_for_lock();
	word.length = WORD;

	int err = vb_span_copy(&copy, &word);

	if (err)
		return err == VB_FAULT_FROM ? VB_FAULT_TO : err;
	apply_on_cpu(atomic, bytes);
	return memcmp(bytes, &atomic->original, WORD) ? vb_span_copy(&word, &copy) : 0;
}

static bool is_in_shared_part(const struct vb_span *target)
{
	const struct vb_shared_part *shared_part = &target->region->shared_part;

	return target->offset - shared_part->offset < shared_part->length &&
	       (target->region->address + target->offset) % WORD == 0;
}

static int apply_in_pool(struct atomic *atomic, const struct vb_span *target)
{
	struct vb_reach reach;
	int err = vb_reach_open(&reach, target->region);

	if (!err)
		err = vb_reach_atomic(&reach, target->offset, atomic->op, atomic->operand,
				      atomic->swap, &atomic->original);
	return result_of(err, VB_FAULT_TO);
}

static int apply(struct atomic *atomic, const struct vb_span *target)
{
	if (target->bytes && is_aligned(target->bytes)) {
		apply_on_cpu(atomic, target->bytes);
		return 0;
	}
	if (target->region && is_in_shared_part(target))
		return apply_in_pool(atomic, target);
	return apply_by_copying(atomic, target);
}

/* Either we see the flag that a later registration sets, or its atomics see our guard. */
static bool apply_without_lock(struct atomic *atomic, const struct vb_span *target)
{
	struct vb_guard *guard = vb_own_guard;

	if (!guard || !target->bytes || !is_in_shared_part(target))
		return false;

	unsigned depth = vb_guard_depth(guard);

	vb_guard_hold(guard, name_of(target));

	bool allowed = !(target->region->state & VB_STATE_LOCKED_ATOMICS);

	if (allowed)
		apply_on_cpu(atomic, target->bytes);
	vb_guard_drop_to(guard, depth);
	return allowed;
}

static struct vb_word word_of(const struct vb_span *target)
{
	const struct vb_region *region = target->region;
	uint64_t address = region->address + target->offset;

	if (region->file_identity)
		return (struct vb_word){ address, region->file_identity + target->offset,
					 VB_WORD_IN_FILE };
	return (struct vb_word){ address, address ^ vb_mix(region->owner),
				 region->state & VB_STATE_ALIASED ? VB_WORD_ALIASED
								  : VB_WORD_PRIVATE };
}

static int apply_under_lock(struct atomic *atomic, const struct vb_span *target)
{
	_Atomic uint64_t *lock = vb_word_lock_try(word_of(target));

	if (!lock)
		return retry_for_lock();

	int err = apply(atomic, target);

	vb_word_lock_release(lock);
	return err;
}

int vb_span_atomic(const struct vb_span *target, enum vb_atomic_op op, uint64_t operand,
		   uint64_t swap, uint64_t *original)
{
	struct atomic atomic = { .op = op, .operand = operand, .swap = swap };
	int err = 0;

	if (!target->region)
		err = apply(&atomic, target);
	else if (!apply_without_lock(&atomic, target))
		err = apply_under_lock(&atomic, target);
	*original = atomic.original;
	return err;
}
