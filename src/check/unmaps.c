/* A ring of the latest unmappings, each with its stack. */
#include "check/unmaps.h"

#include "base/spin.h"
#include "check/layer.h"

/* Whoever finds one locked passes it by: the caller may be an allocator or a signal handler. */
static struct unmap {
	struct vb_spinlock lock;
	uintptr_t start, end;
	struct vb_stack stack;
} unmaps[256];
static atomic_uint count;

void verbena_note_unmap(const void *address, size_t length)
{
	static VB_THREAD_LOCAL bool is_noting;

	if (!vb_checking || is_noting)
		return;

	struct unmap *unmap = &unmaps[count++ % VB_COUNT(unmaps)];

	if (!vb_spin_try_lock(&unmap->lock))
		return;
	is_noting = true;
	unmap->start = (uintptr_t)address;
	unmap->end = unmap->start + length;
	vb_stack_capture(&unmap->stack);
	is_noting = false;
	vb_spin_unlock(&unmap->lock);
}

void vb_unmaps_start(void)
{
	for (size_t i = 0; i < VB_COUNT(unmaps); i++)
		vb_spin_init(&unmaps[i].lock, VB_RANK_LEAF);
}

bool vb_unmap_find(uintptr_t address, size_t length, struct vb_stack *stack)
{
	unsigned end = count;
	bool found = false;

	for (unsigned age = 1; !found && age <= VB_COUNT(unmaps); age++) {
		struct unmap *unmap = &unmaps[(end - age) % VB_COUNT(unmaps)];

		if (!vb_spin_try_lock(&unmap->lock))
			continue;
		found = address < unmap->end && address + length > unmap->start;
		if (found)
			*stack = unmap->stack;
		vb_spin_unlock(&unmap->lock);
	}
	return found;
}
