/* The registered ranges of host memory, found by their lkeys. */
#include "check/registrations.h"

#include <stdlib.h>

struct vb_registration {
	struct vb_hash_entry by_lkey;
	const struct ibv_context *context;
	uintptr_t address;
	size_t length;
	uint64_t iova;
};

static struct vb_hash_table registrations;

void vb_registration_note(struct vb_tracked *mr, void *address, size_t length, uint64_t iova)
{
	mr->registration = malloc(sizeof(*mr->registration));
	if (!mr->registration)
		return;
	*mr->registration = (struct vb_registration){ .by_lkey.key = mr->number,
						      .context = mr->context->object,
						      .address = (uintptr_t)address,
						      .length = length,
						      .iova = iova };
	vb_spin_lock(&vb_check_lock);
	vb_hash_add(&registrations, &mr->registration->by_lkey);
	vb_spin_unlock(&vb_check_lock);
}

void vb_registration_forget(struct vb_tracked *mr)
{
	struct vb_registration *registration = mr->registration;

	if (!registration)
		return;
	mr->registration = NULL;
	vb_spin_lock(&vb_check_lock);
	vb_hash_remove(&registrations, &registration->by_lkey);
	vb_spin_unlock(&vb_check_lock);
	free(registration);
}

void vb_registration_change(struct vb_tracked *mr, void *address, size_t length)
{
	const struct vb_registration old = *mr->registration;

	vb_registration_forget(mr);
	if (!address)
		vb_registration_note(mr, (void *)old.address, old.length, old.iova);
	else if (old.iova == old.address) /* Providers differ on where any other iova goes. */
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
