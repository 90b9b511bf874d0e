/* Bounds on what moving pages may cost: time, and entries in the process's memory map. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool vb_budget_has_time(void);

/* Charges for moves whose pages were then shared for `lifetime`; both are in nanoseconds. */
void vb_budget_charge(uint64_t cost, uint64_t lifetime);

/* Whether a move may split a mapping. It sometimes walks the mappings. */
bool vb_budget_has_mappings(void);

void vb_budget_reset(void);
