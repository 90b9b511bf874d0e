/*
 * mremap() takes one mapping, and moving pages can leave several where the program made one. Such a
 * range is remapped piece by piece, and grows by fresh anonymous memory.
 */
#include <errno.h>

#include "memory/change.h"
#include "memory/extent.h"
#include "memory/hooks.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

struct remap {
	vb_mremap_call *next;
	struct vb_range old;
	uint64_t new_size, new_address;
	int flags;
	int protection;
};

static void note_straying(const struct vb_mapping *mapping)
{
	struct vb_extent *extent = vb_extent_of(mapping);

	if (extent)
		extent->strayed = true;
}

/* Whether the range is one anonymous mapping to the program, but not to the kernel. */
static bool is_pieced(struct remap *remap)
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;
	uint64_t reached = remap->old.start;
	bool pieced = false;

	if (!vb_extents_ever())
		return false;
	vb_mappings_walk(&walk, remap->old);
	while (vb_mappings_next(&walk, &mapping)) {
		bool first = reached == remap->old.start;

		if (mapping.range.start != reached || mapping.kind == VB_MAPPING_FILE ||
		    (!first && mapping.protection != remap->protection))
			return false;
		pieced |= !first || mapping.kind == VB_MAPPING_POOLED ||
			  mapping.kind == VB_MAPPING_REMNANT;
		remap->protection = mapping.protection;
		reached = mapping.range.end;
	}
	return pieced && reached == remap->old.end;
}

/* What the kernel refuses, and shrinking in place, need no help. */
static bool needs_help(const struct remap *remap)
{
	const int placing = MREMAP_FIXED | MREMAP_DONTUNMAP;
	struct vb_range target = { remap->new_address, remap->new_address + remap->new_size };
	uint64_t old_size = vb_range_size(remap->old);

	if ((remap->flags & ~(placing | MREMAP_MAYMOVE)) || !remap->new_size)
		return false;
	if (!(remap->flags & placing))
		return remap->new_size > old_size;
	if ((remap->flags & MREMAP_FIXED) && vb_range_size(vb_range_common(target, remap->old)))
		return false;
	return (remap->flags & MREMAP_MAYMOVE) &&
	       (!(remap->flags & MREMAP_DONTUNMAP) || remap->new_size == old_size);
}

static bool grow_in_place(const struct remap *remap)
{
	uint64_t growth = remap->new_size - vb_range_size(remap->old);
	uint64_t got = vb_map(remap->old.end, growth, remap->protection,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

	if (got && got != remap->old.end)
		vb_unmap(got, growth);
	return got == remap->old.end;
}

static uint64_t first_piece_size(struct vb_range range)
{
	struct vb_mapping mapping;

	if (!vb_change_begin(vb_pointer(range.start), vb_range_size(range), &range))
		return 0;

	uint64_t size = vb_mapping_at(range, &mapping) ? vb_range_size(mapping.range) : 0;

	vb_change_end();
	return size;
}

static bool move_piece(const struct remap *remap, uint64_t from, uint64_t to, uint64_t size)
{
	/* Other hooks must hear of it, but UCX's drops the address that MREMAP_FIXED needs. */
	remap->next(vb_pointer(from), size, size, 0);
	return vb_relocate(from, to, size);
}

/* Returns how many bytes it moved. */
static uint64_t move_pieces(const struct remap *remap, uint64_t from, uint64_t to, uint64_t size)
{
	uint64_t done = 0;

	while (done < size) {
		uint64_t piece = first_piece_size((struct vb_range){ from + done, from + size });

		if (!piece || !move_piece(remap, from + done, to + done, piece))
			break;
		done += piece;
	}
	return done;
}

static void *relocate(const struct remap *remap)
{
	bool fixed = remap->flags & MREMAP_FIXED;
	uint64_t old_size = vb_range_size(remap->old), kept = VB_MIN(old_size, remap->new_size);
	uint64_t target = vb_map(fixed ? remap->new_address : 0, remap->new_size, remap->protection,
				 MAP_PRIVATE | MAP_ANONYMOUS | (fixed ? MAP_FIXED : 0), -1, 0);

	if (!target)
		return MAP_FAILED;

	uint64_t moved = move_pieces(remap, remap->old.start, target, kept);

	if (moved < kept) {
		move_pieces(remap, target, remap->old.start, moved);
		vb_unmap(target + moved, remap->new_size - moved);
		errno = ENOMEM;
		return MAP_FAILED;
	}
	if (kept < old_size)
		vb_unmap(remap->old.start + kept, old_size - kept);
	if (remap->flags & MREMAP_DONTUNMAP)
		vb_map(remap->old.start, old_size, remap->protection,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	return vb_pointer(target);
}

static void *remap_pieces(const struct remap *remap)
{
	if (!(remap->flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) && grow_in_place(remap))
		return vb_pointer(remap->old.start);
	if (remap->flags & MREMAP_MAYMOVE)
		return relocate(remap);
	errno = ENOMEM;
	return MAP_FAILED;
}

/* Returns whether the range must be remapped in pieces. */
static bool prepare(struct remap *remap, void *address, size_t size)
{
	if (!vb_change_begin(address, size, &remap->old))
		return false;

	bool pieced = needs_help(remap) && is_pieced(remap);

	vb_change_protection(remap->old, PROT_NONE);
	if (remap->flags & MREMAP_MAYMOVE)
		vb_change_pooled(remap->old, note_straying);
	vb_change_end();
	return pieced;
}

void *verbena_mremap(vb_mremap_call *next, void *address, size_t old_size, size_t new_size,
		     int flags, void *new_address)
{
	struct remap remap = { .next = next,
			       .new_size = vb_round_up(new_size, vb_page_size()),
			       .new_address = (uintptr_t)new_address,
			       .flags = flags };

	if (flags & MREMAP_FIXED)
		verbena_before_replacing(new_address, new_size);

	void *result = prepare(&remap, address, old_size)
			       ? remap_pieces(&remap)
			       : next(address, old_size, new_size, flags, new_address);

	if (result == MAP_FAILED)
		return result;
	if (flags & MREMAP_FIXED)
		verbena_after_replacing(new_address, new_size);
	if (result != address)
		verbena_after_replacing(address, old_size);
	else if (remap.new_size < old_size)
		verbena_after_replacing((char *)address + remap.new_size,
					old_size - remap.new_size);
	return result;
}
