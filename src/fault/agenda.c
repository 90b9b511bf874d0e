/* Keeps the pending events sorted by the time at which they are due. */
#include "fault/agenda.h"

#include <stdlib.h>

/* It has a copy of `due`, because a request may set its event off during the sort. */
struct entry {
	uint64_t due;
	struct vb_fault *fault;
};

static struct entry *entries;
static size_t capacity, first, end;
static atomic_bool has_changed;

void vb_agenda_note_change(void)
{
	has_changed = true;
}

bool vb_agenda_reserve(size_t count)
{
	if (count <= capacity)
		return true;

	struct entry *larger = reallocarray(entries, 2 * count, sizeof(*entries));

	if (!larger)
		return false;
	entries = larger;
	capacity = 2 * count;
	return true;
}

/* Events that are due together happen in the order in which they were given. */
static int compare(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (a->due != b->due)
		return a->due < b->due ? -1 : 1;
	return (a->fault->index > b->fault->index) - (a->fault->index < b->fault->index);
}

static void sort_pending_events(void)
{
	first = end = 0;
	vb_for_each_fault(fault)
	{
		uint64_t due = fault->due;

		if (due)
			entries[end++] = (struct entry){ due, fault };
	}
	qsort(entries, end, sizeof(*entries), compare);
}

struct vb_fault *vb_agenda_next(void)
{
	if (atomic_exchange(&has_changed, false))
		sort_pending_events();
	while (first < end && !entries[first].fault->due)
		first++;
	return first < end ? entries[first].fault : NULL;
}
