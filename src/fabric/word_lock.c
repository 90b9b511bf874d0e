/* Takes and releases the locks for atomics that the CPU cannot do alone. */
#include "fabric/word_lock.h"

#include "base/random.h"
#include "fabric/dying.h"

/* A lock has its holder in the upper half, and then a hash of the identity, a place and a kind. */
enum {
	KIND_MASK = 3,
	PLACE_SHIFT = 2,
	PLACE_MASK = 3 << PLACE_SHIFT,
	HASH_SHIFT = 4,
	SMALLEST_PAGE_WORDS = 512,
	TRY_SPINS = 32,
};

_Static_assert(SMALLEST_PAGE_WORDS / VB_WORD_LOCK_SETS == 4, "a set serves four places");

static bool is_held(uint64_t lock)
{
	return lock && !vb_process_is_gone((vb_pid)(lock >> 32));
}

static bool may_be_same_word(uint32_t one, uint32_t other)
{
	uint32_t kind = one & KIND_MASK, other_kind = other & KIND_MASK;

	if ((one ^ other) & PLACE_MASK)
		return false;
	return one >> HASH_SHIFT == other >> HASH_SHIFT ||
	       (VB_MIN(kind, other_kind) != VB_WORD_PRIVATE &&
		VB_MAX(kind, other_kind) == VB_WORD_ALIASED);
}

static bool has_rival(const _Atomic uint64_t *set, const _Atomic uint64_t *own, uint32_t name)
{
	for (const _Atomic uint64_t *way = set; way < set + VB_WORD_LOCK_WAYS; way++) {
		uint64_t lock = atomic_load(way);

		if (lock && way != own && may_be_same_word((uint32_t)lock, name) && is_held(lock))
			return true;
	}
	return false;
}

static _Atomic uint64_t *take_way(_Atomic uint64_t *set, uint32_t name)
{
	for (_Atomic uint64_t *way = set; way < set + VB_WORD_LOCK_WAYS; way++) {
		uint64_t lock = atomic_load(way);

		if (!is_held(lock) &&
		    atomic_compare_exchange_strong(way, &lock, (uint64_t)vb_self << 32 | name))
			return way;
	}
	return NULL;
}

_Atomic uint64_t *vb_word_lock_try(struct vb_word word)
{
	uint32_t place = word.address / sizeof(uint64_t) % SMALLEST_PAGE_WORDS;
	_Atomic uint64_t *set = vb_fabric->word_locks[place % VB_WORD_LOCK_SETS];
	uint32_t name = (uint32_t)vb_mix(word.identity) << HASH_SHIFT |
			place / VB_WORD_LOCK_SETS << PLACE_SHIFT | word.kind;

	for (int spin = 0; spin < TRY_SPINS; spin++) {
		/* After losing once we only watch, so that the rival can win. */
		_Atomic uint64_t *way =
			spin && has_rival(set, NULL, name) ? NULL : take_way(set, name);

		/* Each takes its way before it looks, so of two rivals at least one gives way. */
		if (way && !has_rival(set, way, name))
			return way;
		if (way)
			vb_word_lock_release(way);
		vb_cpu_relax();
	}
	return NULL;
}
