/* Answers the layers' questions from the software device's records. */
#include "provider/insight.h"

#include "provider/context.h"
#include "provider/data/lookout.h"
#include "provider/device/condition.h"
#include "provider/device/device.h"
#include "transport/access.h"

/* An rkey may be of any context in the fabric, so this also finds its arena. */
static const struct vb_key_record *find_rkey(struct vb_guard *guard, uint32_t rkey,
					     struct vb_arena **arena)
{
	const struct vb_key_record *key =
		vb_number_find(guard, VB_TABLE_KEY, vb_key_number(rkey), arena);

	return key && key->key == rkey ? key : NULL;
}

static bool visit_key(struct ibv_context *context, const struct ibv_sge *range, bool is_rkey,
		      vb_key_visitor *visit, void *argument)
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena = vb_arena_of(context);

	if (!guard)
		return true;

	const struct vb_key_record *key = is_rkey ? find_rkey(guard, range->lkey, &arena)
						  : vb_key_find(guard, arena, range->lkey);

	if (key && key->backing == VB_BACKING_REGION && !(key->access & IBV_ACCESS_ON_DEMAND) &&
	    vb_key_covers(key, range->addr, range->length)) {
		const struct vb_region *region = vb_arena_at(arena, key->memory);
		uintptr_t address = region->address + (range->addr - key->iova + key->offset);
		const struct vb_key_bytes bytes = {
			.address = address,
			.region_address = region->address,
			.region_length = region->length,
			.is_ours = region->owner == vb_self,
			.was_unmapped = address < region->gone_end &&
					address + range->length > region->gone_start,
			.is_readable = region->direct_for == vb_self,
		};

		visit(&bytes, argument);
	}
	vb_guard_drop_all(guard);
	return key;
}

static bool cause_event(struct vb_device *device, enum vb_device_event event, uint32_t qpn,
			bool notify)
{
	unsigned index = vb_device_index(device);

	switch (event) {
	case VB_DEVICE_PORT_DOWN:
	case VB_DEVICE_PORT_UP:
		return vb_condition_set_port(index, event == VB_DEVICE_PORT_UP, notify);
	case VB_DEVICE_GID_CHANGE:
		vb_condition_move_gids(index, notify);
		return true;
	case VB_DEVICE_CQ_OVERRUN:
		return vb_condition_overrun(index, qpn);
	default:
		return vb_condition_kill(index);
	}
}

static bool is_dead(struct ibv_context *context)
{
	return vb_context_record(vb_arena_of(context))->device_is_dead;
}

const struct vb_insight vb_software_insight = {
	.shows_every_object = true,
	.injects_request_faults = true,
	.tells_of_requests = true,
	.visit_key = visit_key,
	.cause_event = cause_event,
	.is_dead = is_dead,
	.is_armed_over_completions = vb_is_armed_over_completions,
	.has_carried_out_all = vb_has_carried_out_all,
};
