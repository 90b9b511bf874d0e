/* Decides whether another move of pages is affordable, in time and in mappings. */
#include "memory/budget.h"

#include "base/clock.h"
#include "memory/mappings.h"

/*
 * Moving the pages of short-lived regions may take this long at first, and after that at most one
 * part in SHARE_OF_TIME of the process's running time.
 */
#define ALLOWANCE (30 * VB_MILLISECOND)

enum {
	SHARE_OF_TIME = 20,
	MAPPINGS_LIMIT = 32768, /* half of the kernel's default */
	MOVES_PER_COUNT = 1024,
};

static struct {
	uint64_t repaid_at; /* when the time that was wasted will have been earned back */
	uint64_t crowded_until;
	unsigned moves;
} budget;

bool vb_budget_has_time(void)
{
	return budget.repaid_at <= vb_now() + ALLOWANCE * SHARE_OF_TIME;
}

void vb_budget_charge(uint64_t cost, uint64_t lifetime)
{
	uint64_t now = vb_now();

	/*
	 * A move is free if its pages then stayed shared for SHARE_OF_TIME times as long as it
	 * took.
	 */
	if (cost * SHARE_OF_TIME > lifetime)
		budget.repaid_at = VB_MAX(budget.repaid_at, now) + cost * SHARE_OF_TIME - lifetime;
}

static bool has_too_many_mappings(void)
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;
	unsigned count = 0;

	vb_mappings_walk(&walk, VB_ALL_ADDRESSES);
	while (count < MAPPINGS_LIMIT && vb_mappings_next(&walk, &mapping))
		count++;
	return count == MAPPINGS_LIMIT;
}

bool vb_budget_has_mappings(void)
{
	if (vb_now() < budget.crowded_until)
		return false;
	/* Counting the mappings is slow, so it is done only once in many moves. */
	if (++budget.moves < MOVES_PER_COUNT)
		return true;
	if (has_too_many_mappings()) {
		budget.crowded_until = vb_now() + VB_SECOND;
		return false;
	}
	budget.moves = 0;
	return true;
}

void vb_budget_reset(void)
{
	budget.repaid_at = budget.crowded_until = budget.moves = 0;
}
