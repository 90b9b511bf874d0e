/* An importer keeps its exporter's pool, and offers it to others once the exporter is dead. */
#include <errno.h>

#include "memory/exchange.h"

static bool is_keeper(const struct vb_region *region)
{
	for (size_t i = 0; i < VB_REGION_KEEPERS; i++) {
		if (region->keepers[i] == vb_self)
			return true;
	}
	return false;
}

/* If every slot is taken we stay unlisted: the listed importers can hand out the pool. */
static void become_keeper(struct vb_region *region)
{
	for (size_t i = 0; i < VB_REGION_KEEPERS; i++) {
		vb_pid keeper = region->keepers[i];

		if ((!keeper || !vb_process_alive(keeper)) &&
		    atomic_compare_exchange_strong(&region->keepers[i], &keeper, vb_self))
			return;
	}
}

static bool keep_pool(struct vb_region *region, uint32_t key_number)
{
	if (!region->shared_part.length || is_keeper(region))
		return true;
	vb_peers_lock();

	struct vb_peer *owner = vb_peer_get(region->owner);
	bool adopted = owner && vb_peer_adopt(owner, key_number);

	vb_peers_unlock();
	if (adopted)
		become_keeper(region);
	return adopted;
}

int vb_region_adopt(struct vb_region *region, uint32_t key_number)
{
	struct vb_descriptors descriptors;
	struct vb_peer *owner;

	if (region->owner == vb_self)
		return 0;
	if (!keep_pool(region, key_number))
		return ENOMEM;
	/*
	 * The import succeeds even if the owner is dead. Requests for its unshared pages fail
	 * later.
	 */
	return vb_exchange_reach(region, &owner, &descriptors) == EAGAIN ? EAGAIN : 0;
}
