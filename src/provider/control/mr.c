/* Registers, re-registers, imports and deregisters memory regions. */
#include "provider/control/mr.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/explain.h"
#include "base/newer_verbs.h"
#include "base/portability.h"
#include "base/random.h"
#include "memory/state.h"
#include "provider/control/dm.h"
#include "provider/control/pd.h"
#include "provider/control/pinning.h"
#include "transport/pace.h"

/* A stopped exporter answers when it runs again. */
#define IMPORT_PATIENCE VB_SECOND

enum {
	KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		       IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |
		       IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | VB_ACCESS_FLUSH |
		       IBV_ACCESS_RELAXED_ORDERING | VB_ACCESS_OWNS_MAPPING,
};

/* What a program asks to register. */
struct registration {
	uintptr_t address;
	size_t length;
	uint64_t iova;
	unsigned access;
};

static bool is_valid_access(unsigned access)
{
	if (access & ~(unsigned)KNOWN_ACCESS)
		return vb_refuse(false, "access has unknown bits %#x",
				 access & ~(unsigned)KNOWN_ACCESS);
	if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return vb_refuse(false, "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE too");
	if (access & VB_ACCESS_FLUSH_PERSISTENT)
		return vb_refuse(false, "FLUSH_PERSISTENT needs persistent memory");
	return true;
}

static bool is_valid(const struct registration *asked)
{
	/* Linux asks only that the range, rounded out to whole pages, is not empty. */
	if (!asked->length && !(asked->address % (uintptr_t)getpagesize()))
		return vb_refuse(false, "length is 0");
	if (asked->address + asked->length < asked->address ||
	    (asked->length && asked->iova + asked->length - 1 < asked->iova))
		return vb_refuse(false, "%zu bytes run past the last address", asked->length);
	/*
	 * A NIC translates whole pages, so the address and the IOVA must have the same offset in a
	 * page.
	 */
	if ((asked->address ^ asked->iova) % (uintptr_t)getpagesize())
		return vb_refuse(false, "addr and iova are at different offsets in their pages");
	return is_valid_access(asked->access);
}

static int pin(const struct vb_allocator *allocator, const struct registration *asked,
	       vb_ref *memory)
{
	struct vb_region *region = vb_heap_alloc(allocator, sizeof(*region));
	unsigned flags = (asked->access & IBV_ACCESS_LOCAL_WRITE ? VB_REGION_WRITABLE : 0) |
			 (asked->access & IBV_ACCESS_ON_DEMAND ? VB_REGION_ON_DEMAND : 0);

	if (!region)
		return ENOMEM;

	int err = vb_region_register(allocator->arena, region, (void *)asked->address,
				     VB_MAX(asked->length, 1), flags);

	if (err == EFAULT)
		vb_note_reason("the %zu bytes at 0x%" PRIxPTR " are not all mapped and %s",
			       asked->length, asked->address,
			       flags & VB_REGION_WRITABLE ? "writable" : "readable");
	if (!err && !(asked->access & VB_ACCESS_OWNS_MAPPING)) {
		err = vb_pinning_check(asked->address, region->length, asked->access,
				       region->state & VB_STATE_ALIASED);
		if (err)
			vb_region_deregister(region);
	}
	if (err)
		vb_heap_free(allocator, region, sizeof(*region));
	else
		*memory = vb_arena_ref(allocator->arena, region);
	return err;
}

static void end_region(struct vb_region *region, unsigned access)
{
	uint64_t offset = region->address % (uint64_t)getpagesize();

	vb_region_deregister(region);
	/* Raw, because the shim would take it for the program's unmapping registered memory. */
	if ((access & VB_ACCESS_OWNS_MAPPING) && region->owner == vb_self)
		syscall(SYS_munmap, region->address - offset, region->length + offset);
}

static void unpin(const struct vb_allocator *allocator, vb_ref memory, unsigned access)
{
	struct vb_region *region = vb_arena_at(allocator->arena, memory);

	end_region(region, access);
	vb_heap_free(allocator, region, sizeof(*region));
}

static bool is_pinned(const struct vb_key_record *record)
{
	return record->object.kind == VB_KIND_MR && record->backing == VB_BACKING_REGION &&
	       record->memory;
}

void vb_mr_release_memory(const struct vb_arena *arena, const struct vb_key_record *record)
{
	if (is_pinned(record))
		end_region(vb_arena_at(arena, record->memory), record->access);
}

static void free_record(const struct vb_allocator *allocator, struct vb_key_record *record)
{
	vb_ref memory = is_pinned(record) ? record->memory : 0;

	/*
	 * Clear the link first, so that if we are killed the reaper does not unpin the region
	 * again.
	 */
	record->memory = 0;
	if (memory)
		unpin(allocator, memory, record->access);
	vb_key_drop_base(allocator->arena, record);
	vb_key_relink(allocator->arena, &record->pd, VB_KIND_PD, 0);
	vb_object_free(allocator, &record->object);
}

struct vb_key_record *vb_key_create(struct vb_proxy *proxy, enum vb_kind kind, struct ibv_pd *pd)
{
	struct vb_soft_pd *domain = vb_soft_pd(pd);
	struct vb_key_record *record = vb_proxy_create_record(proxy, kind, sizeof(*record));

	if (!record)
		return vb_null(ENOMEM);
	atomic_store(&record->lock.holder, vb_self);
	if (vb_key_link(proxy->context->allocator.arena, &record->pd, domain->proxy.handle)) {
		if (domain->is_parent_domain)
			vb_proxy_set_domain(proxy, &domain->proxy);
		return record;
	}
	free_record(&proxy->context->allocator, record);
	return vb_null(vb_refuse(EINVAL, "the PD has been deallocated"));
}

uint32_t vb_key_choose(const struct vb_key_record *record)
{
	return vb_key_make(record->object.number, vb_random() % UINT8_MAX + 1);
}

int vb_key_destroy(struct vb_proxy *proxy)
{
	struct vb_key_record *record;
	struct vb_object *retired;
	int lock_err = vb_key_lock(proxy->context->allocator.arena, proxy->handle, &record);
	/* Even without the lock, to finish what a killed destroyer began. */
	int err = lock_err == ENOMEM ? lock_err : vb_proxy_retire(proxy, &retired);

	if (err) {
		if (!lock_err)
			vb_lock_release(&record->lock);
		return err;
	}
	free_record(&proxy->context->allocator, record);
	vb_proxy_discard(proxy);
	return 0;
}

static void discard(struct vb_proxy *proxy)
{
	vb_memlock_return(&((struct vb_soft_mr *)proxy)->memlock, proxy);
}

static int charge(struct vb_memlock *memlock, const struct registration *asked)
{
	return asked->access & (IBV_ACCESS_ON_DEMAND | VB_ACCESS_OWNS_MAPPING)
		       ? 0
		       : vb_memlock_region(memlock, asked->address, asked->length);
}

static int check_portability(unsigned access)
{
	return access & IBV_ACCESS_ZERO_BASED
		       ? verbena_unportable(EOPNOTSUPP,
					    "IBV_ACCESS_ZERO_BASED is only for device memory and "
					    "windows: use ibv_reg_mr_iova with an iova of 0")
		       : 0;
}

static struct vb_soft_mr *begin(struct ibv_pd *pd, struct vb_key_record **record)
{
	struct vb_soft_mr *mr = vb_proxy_alloc(pd->context, sizeof(*mr));

	if (mr && !(*record = vb_key_create(&mr->proxy, VB_KIND_MR, pd)))
		return vb_proxy_fail(&mr->proxy, errno);
	return mr;
}

static void describe(struct vb_key_record *record, const struct registration *asked)
{
	record->access = asked->access | VB_ACCESS_LOCAL;
	record->iova = asked->access & IBV_ACCESS_ZERO_BASED ? 0 : asked->iova;
	record->length = asked->length;
}

static struct ibv_mr *finish(struct vb_soft_mr *mr, struct vb_key_record *record,
			     const struct registration *asked, int err)
{
	if (err) {
		free_record(&mr->proxy.context->allocator, record);
		discard(&mr->proxy);
		return vb_proxy_fail(&mr->proxy, err);
	}
	mr->proxy.discard = discard;
	describe(record, asked);
	mr->verbs.handle = record->object.number | VB_KEY_HANDLE_BIT;
	mr->verbs.lkey = mr->verbs.rkey = vb_key_choose(record);
	atomic_store(&record->key, mr->verbs.lkey);
	vb_key_publish(record);
	return &mr->verbs;
}

struct ibv_mr *vb_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			 unsigned access)
{
	const struct registration asked = { (uintptr_t)address, length, iova, access };
	struct vb_key_record *record = NULL;
	int err = is_valid(&asked) ? check_portability(access) : EINVAL;
	struct vb_soft_mr *mr = err ? vb_null(err) : begin(pd, &record);

	if (!mr)
		return NULL;
	err = charge(&mr->memlock, &asked);
	if (!err)
		err = pin(&mr->proxy.context->allocator, &asked, &record->memory);
	return finish(mr, record, &asked, err);
}

static int cover_device_memory(struct vb_key_record *record, struct ibv_dm *verbs, uint64_t offset,
			       size_t length)
{
	struct vb_dm_record *dm = vb_key_link(vb_arena_of(verbs->context), &record->base,
					      vb_soft_dm(verbs)->proxy.handle);

	if (!dm)
		return EINVAL;
	record->backing = VB_BACKING_DEVICE;
	record->memory = dm->bytes;
	record->offset = offset;
	return offset <= dm->length && length <= dm->length - offset
		       ? 0
		       : vb_refuse(EINVAL, "the range ends past the DM's %u bytes", dm->length);
}

struct ibv_mr *vb_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
			    unsigned access)
{
	const struct registration asked = { .length = length, .access = access };
	bool valid = is_valid_access(access) &&
		     (((access & IBV_ACCESS_ZERO_BASED) && !(access & IBV_ACCESS_ON_DEMAND)) ||
		      vb_refuse(false, "access needs ZERO_BASED, and no ON_DEMAND"));
	struct vb_key_record *record = NULL;
	struct vb_soft_mr *mr = valid ? begin(pd, &record) : vb_null(EINVAL);

	return mr ? finish(mr, record, &asked, cover_device_memory(record, dm, offset, length))
		  : NULL;
}

struct ibv_mr *vb_alloc_null_mr(struct ibv_pd *pd)
{
	const struct registration everything = { .length = SIZE_MAX,
						 .access = IBV_ACCESS_LOCAL_WRITE };
	struct vb_key_record *record = NULL;
	struct vb_soft_mr *mr = begin(pd, &record);

	if (!mr)
		return NULL;
	record->backing = VB_BACKING_NOTHING;
	return finish(mr, record, &everything, 0);
}

/* With the record's lock. Changes nothing unless all of it can be done. */
static int reregister(const struct vb_allocator *allocator, struct vb_key_record *record,
		      struct ibv_pd *pd, const struct registration *asked, bool repin)
{
	uint32_t key = record->key;
	vb_ref old_memory = record->memory;
	vb_ref new_memory = old_memory;

	if (pd && !vb_key_link(allocator->arena, &record->next_pd, vb_soft_pd(pd)->proxy.handle))
		return EINVAL;

	int err = repin ? pin(allocator, asked, &new_memory) : 0;

	if (err) {
		vb_key_relink(allocator->arena, &record->next_pd, VB_KIND_PD, 0);
		return err;
	}
	vb_key_close(record);
	if (pd)
		vb_key_relink(allocator->arena, &record->pd, VB_KIND_PD, record->next_pd);
	record->next_pd = 0;
	record->memory = new_memory;
	describe(record, asked);
	record->key = key;
	if (repin)
		unpin(allocator, old_memory, 0);
	return 0;
}

static int change(struct vb_soft_mr *mr, struct vb_key_record *record, int flags, struct ibv_pd *pd,
		  struct registration asked)
{
	const struct vb_allocator *allocator = &mr->proxy.context->allocator;
	const struct vb_region *region = vb_arena_at(allocator->arena, record->memory);
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;

	if (!is_pinned(record) || (record->access & VB_ACCESS_OWNS_MAPPING))
		return vb_refuse(EINVAL, "the MR is not of host memory");
	if (!record->key)
		return vb_refuse(EINVAL, "a process was killed while it changed the MR, which can "
					 "now only be deregistered");
	if (vb_object_has_keys(allocator->arena, &record->object))
		return vb_refuse(EBUSY, "a window is bound to the MR");
	if (!moves)
		asked = (struct registration){ region->address, record->length, region->address,
					       asked.access };
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		asked.access = record->access & KNOWN_ACCESS;
	if (!moves && !(record->access & IBV_ACCESS_ZERO_BASED))
		asked.iova = record->iova;

	bool repin = moves || (asked.access & ~record->access & IBV_ACCESS_LOCAL_WRITE) ||
		     ((asked.access ^ record->access) & IBV_ACCESS_ON_DEMAND);

	if (!is_valid(&asked))
		return EINVAL;
	if (repin && !moves && region->owner != vb_self)
		return vb_refuse(EINVAL, "a forked child cannot pin its parent's pages");

	/* As in Linux, the old pages and the new count together for a moment. */
	struct vb_memlock memlock = { 0 };
	int err = check_portability(asked.access);

	if (!err && moves)
		err = charge(&memlock, &asked);
	if (!err)
		err = reregister(allocator, record, flags & IBV_REREG_MR_CHANGE_PD ? pd : NULL,
				 &asked, repin);
	if (moves)
		vb_memlock_return(err ? &memlock : &mr->memlock, &mr->proxy);
	if (moves && !err)
		mr->memlock = memlock;
	return err;
}

int vb_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		unsigned access)
{
	struct vb_proxy *proxy = &vb_soft_mr(mr)->proxy;
	struct vb_key_record *record;

	vb_pace_let_out();
	if (!vb_attach_process() ||
	    vb_key_lock(proxy->context->allocator.arena, proxy->handle, &record))
		return ENOENT;

	int err = change(
		vb_soft_mr(mr), record, flags, pd,
		(struct registration){ (uintptr_t)address, length, (uintptr_t)address, access });

	if (!err && (flags & IBV_REREG_MR_CHANGE_PD))
		vb_proxy_set_domain(proxy, NULL);
	vb_lock_release(&record->lock);
	return err;
}

int vb_dereg_mr(struct ibv_mr *mr)
{
	vb_pace_let_out();
	return vb_key_destroy(&vb_soft_mr(mr)->proxy);
}

/* Under the record's guard. EAGAIN while it is being changed, or its owner has yet to answer. */
static int adopt(struct vb_soft_mr *mr, struct ibv_pd *pd, const struct vb_key_record *record)
{
	if (!record)
		return ENOENT;
	mr->verbs.lkey = mr->verbs.rkey = record->key;
	if (!mr->verbs.lkey)
		return EAGAIN;
	if (record->pd != vb_soft_pd(pd)->proxy.handle.number)
		return EINVAL;
	mr->verbs.length = record->length;
	if (!is_pinned(record))
		return 0;
	return vb_region_adopt(vb_arena_at(vb_arena_of(pd->context), record->memory),
			       record->object.number);
}

struct ibv_mr *vb_import_mr(struct ibv_pd *pd, uint32_t handle)
{
	struct vb_soft_mr *mr =
		vb_proxy_import(pd->context, sizeof(*mr), VB_KIND_MR, handle ^ VB_KEY_HANDLE_BIT);

	if (!mr)
		return NULL;

	struct vb_guard *guard = vb_guard_get();
	uint64_t deadline = vb_now() + IMPORT_PATIENCE;
	int err;

	for (unsigned rounds = 0;; vb_back_off(&rounds)) {
		err = adopt(mr, pd,
			    vb_object_find(guard, vb_arena_of(pd->context), mr->proxy.handle));
		vb_guard_drop_all(guard);
		if (err != EAGAIN || vb_now() > deadline)
			break;
	}
	if (err == EAGAIN)
		err = mr->verbs.lkey ? 0 : ENOENT;
	mr->verbs.handle = handle;
	return err ? vb_proxy_fail(&mr->proxy, err) : &mr->verbs;
}

void vb_unimport_mr(struct ibv_mr *mr)
{
	vb_proxy_discard(&vb_soft_mr(mr)->proxy);
}
