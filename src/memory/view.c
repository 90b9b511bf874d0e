/* Maps extents of peers' pools into this process. */
#include "memory/view.h"

#include "memory/region.h"
#include "memory/system.h"

/* A quarter of the kernel's default limit on mappings. Beyond it, pools are read as files. */
enum {
	MAX_VIEWS = 16384
};

_Atomic(struct vb_views *) vb_views[VB_MAX_PROCESSES];

static unsigned view_count;

static void close_view(struct vb_view *view, bool forked)
{
	if (!view->position)
		return;
	view->position = 0;
	view_count--;
	if (!forked)
		vb_unmap((uintptr_t)view->base, view->size);
}

static bool map_view(struct vb_view *view, int pool, uint64_t position, uint64_t size)
{
	/* The owner gave the slot to a new extent, so no region leads to the old one. */
	close_view(view, false);
	if (view_count == MAX_VIEWS)
		return false;

	uint64_t base = vb_map(0, size, VB_READ_WRITE, MAP_SHARED, pool, position);
	struct vb_range range = { base, base + size };

	if (!base)
		return false;
	vb_advise(range, MADV_DONTFORK);
	vb_advise(range, MADV_DONTDUMP);
	view->base = vb_pointer(base);
	view->size = size;
	/* Pairs with the load in vb_view_find(), which must not see the old base. */
	atomic_store_explicit(&view->position, position, memory_order_release);
	view_count++;
	return true;
}

char *vb_view_open(struct vb_views **views, vb_pid owner, int pool,
		   const struct vb_shared_part *shared_part)
{
	uint64_t within = shared_part->position % VB_EXTENT_STRIDE,
		 position = shared_part->position - within;

	if (!*views) {
		*views = vb_pointer(vb_map_zeros(sizeof(**views)));
		if (!*views)
			return NULL;
		(*views)->owner = owner;
	}

	struct vb_view *view = &(*views)->of_extent[shared_part->extent_slot];

	atomic_store(&vb_views[VB_PID_SLOT(owner)], *views);
	if (view->position != position &&
	    !map_view(view, pool, position, shared_part->extent_pages * vb_page_size()))
		return NULL;
	return view->base + within;
}

void vb_views_withdraw(struct vb_views *views)
{
	if (!views)
		return;
	atomic_compare_exchange_strong(&vb_views[VB_PID_SLOT(views->owner)], &views, NULL);
	vb_fabric_note_change();
}

void vb_views_free(struct vb_views *views, bool forked)
{
	if (!views)
		return;
	for (size_t slot = 0; slot < VB_MAX_EXTENTS; slot++)
		close_view(&views->of_extent[slot], forked);
	vb_unmap((uintptr_t)views, sizeof(*views));
}
