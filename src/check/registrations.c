/* The registered ranges of host memory, found by their lkeys. */
#include "check/registrations.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Pages that the program has given back. */
struct hole {
	_Atomic uint64_t serial; /* of the registration that had them */
	_Atomic uintptr_t start, end;
	atomic_bool is_purge;
};

/* These are reused and never freed, so that an allocator can walk them without a lock. */
struct vb_registration {
	struct vb_hash_entry by_lkey;
	const struct ibv_context *context;
	_Atomic uintptr_t address;
	_Atomic size_t length;
	uint64_t iova;
	_Atomic uint64_t serial; /* 0 while it is spare */
	struct hole holes[4];
	atomic_uint hole_count;
	struct vb_registration *older, *next_spare;
};

static struct vb_hash_table registrations;
static struct vb_registration *_Atomic newest;
static struct vb_registration *spares;
static _Atomic uint64_t latest_serial;
static atomic_bool has_holes;

void vb_registration_expect(void)
{
	latest_serial++;
}

static struct vb_registration *take_spare(void)
{
	struct vb_registration *region = spares;

	if (region) {
		spares = region->next_spare;
	} else if ((region = calloc(1, sizeof(*region)))) {
		region->older = newest;
		newest = region;
	}
	return region;
}

void vb_registration_note(struct vb_tracked *mr, void *address, size_t length, uint64_t iova)
{
	vb_spin_lock(&vb_check_lock);

	struct vb_registration *region = mr->registration = take_spare();

	if (region) {
		region->by_lkey = (struct vb_hash_entry){ .key = mr->number };
		region->context = mr->context->object;
		region->address = (uintptr_t)address;
		region->length = length;
		region->iova = iova;
		region->serial = ++latest_serial;
		vb_hash_add(&registrations, &region->by_lkey);
	}
	vb_spin_unlock(&vb_check_lock);
}

void vb_registration_forget(struct vb_tracked *mr)
{
	struct vb_registration *region = mr->registration;

	if (!region)
		return;
	mr->registration = NULL;
	vb_spin_lock(&vb_check_lock);
	vb_hash_remove(&registrations, &region->by_lkey);
	region->serial = 0;
	region->next_spare = spares;
	spares = region;
	vb_spin_unlock(&vb_check_lock);
}

void vb_registration_change(struct vb_tracked *mr, void *address, size_t length)
{
	uintptr_t old_address = mr->registration->address;
	size_t old_length = mr->registration->length;
	uint64_t iova = mr->registration->iova;

	vb_registration_forget(mr);
	if (!address)
		vb_registration_note(mr, (void *)old_address, old_length, iova);
	else if (iova == old_address) /* Providers differ on where any other iova goes. */
		vb_registration_note(mr, address, length, (uintptr_t)address);
}

bool vb_registration_find(const struct ibv_context *context, const struct ibv_sge *range,
			  struct vb_key_bytes *bytes)
{
	for (struct vb_hash_entry *entry = vb_hash_find(&registrations, range->lkey); entry;
	     entry = vb_hash_find_next(entry)) {
		const struct vb_registration *region =
			vb_container_of(entry, struct vb_registration, by_lkey);
		/* An address before the region wraps round to a huge offset. */
		uint64_t offset = range->addr - region->iova;

		if (region->context != context)
			continue;
		*bytes = (struct vb_key_bytes){ .address = region->address + offset,
						.region_address = region->address,
						.region_length = region->length,
						.is_ours = true };
		return offset <= region->length && range->length <= region->length - offset;
	}
	return false;
}

/* MADV_DONTNEED takes nothing from a shared mapping. True too if we cannot tell. */
VB_COLD static bool keeps_purged_pages(uintptr_t address)
{
	int saved_errno = errno;
	FILE *maps = fopen("/proc/self/maps", "rce");
	char *line = NULL;
	size_t room = 0;
	bool keeps = true;

	while (maps && getline(&line, &room, maps) > 0) {
		char *rest;
		uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

		/* The program takes the pages that we have moved for private ones. */
		if (address >= start && address < end) {
			keeps = rest[4] == 's' && !strstr(rest, "/memfd:verbena-pages");
			break;
		}
	}
	free(line);
	if (maps)
		fclose(maps);
	errno = saved_errno;
	return keeps;
}

static bool is_in_hole(struct vb_registration *region, uintptr_t address, size_t length)
{
	for (struct hole *hole = region->holes; hole < region->holes + VB_COUNT(region->holes);
	     hole++) {
		if (hole->serial != region->serial || address >= hole->end ||
		    address + length <= hole->start)
			continue;
		if (!hole->is_purge ||
		    !keeps_purged_pages(address > hole->start ? address : hole->start)) {
			hole->is_purge = false;
			return true;
		}
		hole->serial = 0;
	}
	return false;
}

bool vb_registration_has_lost(uint32_t key, const struct vb_key_bytes *bytes, size_t length)
{
	if (!atomic_load_explicit(&has_holes, memory_order_relaxed))
		return false;
	for (struct vb_hash_entry *entry = vb_hash_find(&registrations, key); entry;
	     entry = vb_hash_find_next(entry)) {
		struct vb_registration *region =
			vb_container_of(entry, struct vb_registration, by_lkey);

		if (region->address == bytes->region_address &&
		    is_in_hole(region, bytes->address, length))
			return true;
	}
	return false;
}

uint64_t verbena_registration_mark(void)
{
	return latest_serial;
}

bool verbena_note_lost_pages(uint64_t mark, uintptr_t address, size_t length, bool is_purge)
{
	uintptr_t page = (uintptr_t)getpagesize();
	uintptr_t end = (address + length + page - 1) / page * page;
	bool is_lost = false;

	for (struct vb_registration *region = newest; region; region = region->older) {
		uint64_t serial = region->serial;

		if (!serial || serial > mark || region->address >= end ||
		    region->address + region->length <= address)
			continue;

		struct hole *hole = &region->holes[region->hole_count++ % VB_COUNT(region->holes)];

		hole->serial = 0;
		hole->start = address;
		hole->end = end;
		hole->is_purge = is_purge;
		hole->serial = serial;
		has_holes = is_lost = true;
	}
	return is_lost;
}
