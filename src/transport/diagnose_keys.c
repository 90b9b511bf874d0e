/* What is wrong with a key. */
#include <inttypes.h>

#include "fabric/destroyed.h"
#include "transport/diagnosis.h"
#include "transport/window.h"

static void say_range(struct vb_phrase *why, uint64_t address, uint64_t length)
{
	vb_say(why, "%" PRIu64 " bytes at 0x%" PRIx64, length, address);
}

static void say_record(struct vb_phrase *why, const struct vb_key_record *record)
{
	vb_say(why, "(%s of ", record->object.kind == VB_KIND_MW ? "window" : "MR");
	vb_say_process(why, record->object.owner);
	vb_say(why, ", ");
	say_range(why, record->iova, record->length);
	vb_say(why, ", access ");
	vb_say_access(why, record->access);
	vb_say(why, ") ");
}

/* `record` has the key's number and another tag, or is NULL. */
static void say_invalid(struct vb_phrase *why, uint32_t key, const struct vb_key_record *record)
{
	uint32_t current = record ? atomic_load(&record->key) : 0;
	struct vb_destruction destruction;

	if (vb_destroyed_find(VB_TABLE_KEY, key, &destruction)) {
		vb_say(why, "(");
		say_range(why, destruction.address, destruction.length);
		vb_say(why, ") was deregistered ");
		vb_say_destruction(why, &destruction);
	} else if (current) {
		vb_say(why, "is not valid; it differs only in its last byte from key %#x", current);
	} else if (record && record->object.kind == VB_KIND_MW) {
		vb_say(why, "is of a window that is not bound, or has been invalidated");
	} else {
		vb_say(why, "is not the key of any registered memory");
	}
}

static void say_foreign(struct vb_phrase *why, const struct vb_arena *home,
			const struct vb_arena *arena)
{
	uint32_t there = vb_context_record(home)->device;
	uint32_t here = vb_context_record(arena)->device;

	if (there != here)
		vb_say(why, "is registered on device verbena%u, but the QP is on verbena%u", there,
		       here);
	else
		vb_say(why, "belongs to a PD of another device context than the QP's");
}

static void say_unfit(struct vb_phrase *why, const struct vb_key_record *record,
		      const struct vb_accessor *who, const struct ibv_sge *range, unsigned access)
{
	unsigned missing = access & ~record->access;

	if (record->pd != who->pd) {
		vb_say(why, "belongs to PD %#x, but the queue is in PD %#x", record->pd, who->pd);
	} else if (missing & VB_ACCESS_LOCAL) {
		vb_say(why, "works only as an rkey");
	} else if (missing) {
		vb_say(why, "lacks ");
		vb_say_access(why, missing);
	} else if (record->qpn && record->qpn != who->qpn) {
		const struct vb_qp_record *binder =
			vb_number_find_in(who->guard, VB_TABLE_QP, record->qpn, who->arena);

		if (binder)
			vb_say(why, "works only through QP %#x, which bound it", binder->qpn);
		else
			vb_say(why, "worked only through the QP that bound it, which is gone");
	} else {
		vb_say(why, "does not cover ");
		say_range(why, range->addr, range->length);
		if (range->addr < record->iova)
			vb_say(why, ": they start %" PRIu64 " before it",
			       record->iova - range->addr);
		else
			vb_say(why, ": they end %" PRIu64 " past it",
			       range->addr - record->iova + range->length - record->length);
	}
}

static bool is_usable(const struct vb_accessor *who, const struct ibv_sge *range, unsigned access)
{
	unsigned depth = vb_guard_depth(who->guard);
	bool usable = vb_key_check(who, range, access);

	vb_guard_drop_to(who->guard, depth);
	return usable;
}

bool vb_diagnose_key(struct vb_phrase *why, const struct vb_accessor *who,
		     const struct ibv_sge *range, unsigned access)
{
	if (is_usable(who, range, access))
		return false;

	uint32_t key = range->lkey;
	struct vb_arena *home = NULL;
	const struct vb_key_record *record =
		vb_number_find(who->guard, VB_TABLE_KEY, vb_key_number(key), &home);

	vb_say(why, "%s 0x%x ", access & VB_ACCESS_LOCAL ? "lkey" : "rkey", key);
	if (!record && vb_number_entry(VB_TABLE_KEY, vb_key_number(key))) {
		/* The QP's own arena is mapped, so the one that we could not map is another. */
		vb_say(why, "is not a key of the QP's device context");
		return true;
	}
	if (!record || !key || atomic_load(&record->key) != key) {
		say_invalid(why, key, record);
		return true;
	}
	say_record(why, record);
	if (home != who->arena)
		say_foreign(why, home, who->arena);
	else
		say_unfit(why, record, who, range, access);
	return true;
}

bool vb_diagnose_sges(struct vb_phrase *why, const struct vb_accessor *who,
		      const struct ibv_sge *sges, uint32_t length, unsigned access)
{
	for (const struct ibv_sge *sge = sges; length; sge++) {
		const struct ibv_sge used = { sge->addr, VB_MIN(sge->length, length), sge->lkey };

		if (used.length && !is_usable(who, &used, access | VB_ACCESS_LOCAL)) {
			vb_say(why, "in sg_list[%td], ", sge - sges);
			return vb_diagnose_key(why, who, &used, access | VB_ACCESS_LOCAL);
		}
		length -= used.length;
	}
	return false;
}

bool vb_diagnose_orphaned_memory(struct vb_phrase *why, const struct vb_accessor *who,
				 const struct ibv_sge *sges, uint32_t length)
{
	for (const struct ibv_sge *sge = sges; length;
	     length -= VB_MIN(sge->length, length), sge++) {
		unsigned depth = vb_guard_depth(who->guard);
		const struct vb_key_record *record = vb_key_find(who->guard, who->arena, sge->lkey);
		const struct vb_region *region = record && record->backing == VB_BACKING_REGION
							 ? vb_arena_at(who->arena, record->memory)
							 : NULL;
		vb_pid owner = region ? region->owner : 0;

		vb_guard_drop_to(who->guard, depth);
		if (sge->length && owner && !vb_process_alive(owner)) {
			vb_say(why, "key %#x is valid, but its memory belonged to ", sge->lkey);
			vb_say_process(why, owner);
			vb_say(why, ", which has ended");
			return true;
		}
	}
	return false;
}

bool vb_diagnose_bind(struct vb_phrase *why, const struct vb_accessor *who,
		      const struct vb_send_wqe *wqe)
{
	const struct vb_handle handle = { .kind = VB_KIND_MW,
					  .number = vb_key_number(wqe->bind.key) };
	const struct vb_key_record *window = vb_object_find(who->guard, who->arena, handle);
	const struct ibv_sge range = { wqe->bind.address,
				       (uint32_t)VB_MIN(wqe->bind.length, UINT32_MAX),
				       wqe->bind.mr_key };
	bool is_type_2 = window && window->window_type == IBV_MW_TYPE_2;

	if (!window)
		vb_say(why, "the window does not exist in this device context");
	else if (window->pd != who->pd)
		vb_say(why, "the window belongs to PD %#x, but the QP is in PD %#x", window->pd,
		       who->pd);
	else if (is_type_2 && atomic_load(&window->key))
		vb_say(why, "the type 2 window is still bound, as rkey %#x: invalidate it first",
		       atomic_load(&window->key));
	else if (is_type_2 && !wqe->bind.length)
		vb_say(why, "a type 2 window cannot be bound to 0 bytes");
	else if (!is_type_2 && (wqe->bind.access & IBV_ACCESS_ZERO_BASED))
		vb_say(why, "a type 1 window cannot be ZERO_BASED");
	else
		return vb_diagnose_key(why, who, &range,
				       vb_window_needs(wqe->bind.access) | VB_ACCESS_LOCAL);
	return true;
}

bool vb_diagnose_invalidation(struct vb_phrase *why, const struct vb_accessor *who, uint32_t key)
{
	const struct vb_key_record *record = vb_key_find(who->guard, who->arena, key);

	if (!record || record->window_type == IBV_MW_TYPE_2)
		return vb_diagnose_key(why, who,
				       &(struct ibv_sge){ record ? record->iova : 0, 0, key }, 0);
	vb_say(why, "rkey %#x ", key);
	say_record(why, record);
	vb_say(why, "cannot be invalidated: only a type 2 window's can");
	return true;
}
