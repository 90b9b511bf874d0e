#include "memory/budget.h"

#include "base/clock.h"
#include "memory/mappings.h"

#define ALLOWANCE (30 * VB_MILLISECOND)

enum {
	SHARE_OF_TIME = 20,	/* one part in this many goes to moves that did not pay */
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

	if (cost * SHARE_OF_TIME > lifetime)
		budget.repaid_at = VB_MAX(budget.repaid_at, now) + cost * SHARE_OF_TIME - lifetime;
}

static bool is_crowded(void)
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
	if (++budget.moves < MOVES_PER_COUNT)
		return true;
	if (is_crowded()) {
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
