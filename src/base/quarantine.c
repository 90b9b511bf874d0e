/* Delays the freeing of destroyed objects, so that --check can recognise them. */
#include "base/quarantine.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

enum {
	CAPACITY = 16384
};

static atomic_bool started;
static atomic_uint next;
static void *_Atomic held[CAPACITY];

void vb_quarantine_start(void)
{
	started = true;
}

void vb_quarantine_free(void *memory)
{
	free(started ? atomic_exchange(&held[next++ % CAPACITY], memory) : memory);
}
