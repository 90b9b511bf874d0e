/* Copies to and from a region by the first way that works. docs/memory.md lists the ways. */
#include "memory/reach.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>

#include "base/cancellation.h"
#include "fabric/dying.h"
#include "memory/mappings.h"
#include "memory/owner_copy.h"
#include "memory/state.h"

struct transfer {
	char *bytes;
	uint32_t length;
	bool writing;
	bool ordered; /* it ends a write of several bytes */
};

char *vb_region_map_shared_part(const struct vb_region *region)
{
	struct vb_reach reach;

	/* A view of our own pool could not be told from the program's mappings of it. */
	if (region->owner == vb_self || vb_reach_open(&reach, region) ||
	    !vb_descriptor_is_set(reach.descriptors.pool))
		return NULL;
	vb_peers_lock();

	/* A sweep may have unlisted the record since, and must not be undone. */
	char *start = vb_peer_get(region->owner) == reach.owner
			      ? vb_view_open(&reach.owner->views, region->owner,
					     vb_descriptor_number(reach.descriptors.pool),
					     &region->shared_part)
			      : NULL;

	vb_peers_unlock();
	return start;
}

static bool through_file(int fd, uint64_t position, struct transfer transfer)
{
	uint32_t first = transfer.length - transfer.ordered;
	uint64_t address = (uintptr_t)transfer.bytes;

	vb_kernel_copy_begin();

	bool done = vb_file_transfer(fd, position, address, first, transfer.writing) &&
		    vb_file_transfer(fd, position + first, address + first, transfer.ordered,
				     transfer.writing);

	vb_kernel_copy_end();
	return done;
}

static bool directly(const struct vb_reach *reach, uint64_t offset, struct transfer transfer)
{
	char *direct = vb_region_direct(reach->region, offset, transfer.length);

	if (direct)
		vb_copy_in_order(transfer.writing ? direct : transfer.bytes,
				 transfer.writing ? transfer.bytes : direct, transfer.length);
	return direct;
}

static int through_shared_part(const struct vb_reach *reach, uint64_t offset,
			       struct transfer transfer)
{
	const struct vb_shared_part *shared_part = &reach->region->shared_part;

	if (directly(reach, offset, transfer))
		return 0;

	int pool = vb_descriptor_number(reach->descriptors.pool);

	/* At the descriptor limit we could not receive the pool, so the owner has to copy. */
	if (pool < 0 && reach->region->owner != vb_self && vb_process_alive(reach->region->owner))
		return vb_owner_copy(reach, offset, transfer.bytes, transfer.length,
				     transfer.writing);
	if (through_file(pool, shared_part->position + (offset - shared_part->offset), transfer))
		return 0;
	return vb_process_alive(reach->region->owner) ? EFAULT : ESRCH;
}

/*
 * The id of the owner's service thread, or 0 if it is in another PID namespace. The process's own
 * pid stops working once its main thread has ended.
 */
static pid_t visible_pid(vb_pid owner)
{
	const struct vb_process *process = vb_process_get(owner);
	uint64_t own_namespace = vb_process_get(vb_self)->pid_namespace;

	if (owner != vb_self && (!own_namespace || process->pid_namespace != own_namespace))
		return 0;
	return (pid_t)(atomic_load(&process->life) & FUTEX_TID_MASK);
}

/* Returns 0, EFAULT for bad memory, or EPERM if this way is closed. */
static int through_pid(struct vb_peer *owner, pid_t pid, uint64_t address, struct transfer transfer)
{
	uint32_t first = transfer.length - transfer.ordered;
	struct iovec local = { transfer.bytes, transfer.length };
	struct iovec remote[] = { { vb_pointer(address), first },
				  { vb_pointer(address + first), 1 } };

	if (!pid || atomic_load_explicit(&owner->out_of_reach, memory_order_relaxed))
		return EPERM;
	vb_kernel_copy_begin();

	long done = syscall(transfer.writing ? SYS_process_vm_writev : SYS_process_vm_readv,
			    (long)pid, &local, 1L, remote, transfer.ordered ? 2L : 1L, 0L);

	vb_kernel_copy_end();
	if (done == transfer.length)
		return 0;
	if (done >= 0 || errno == EFAULT || errno == ENOMEM)
		return EFAULT;
	atomic_store_explicit(&owner->out_of_reach, true, memory_order_relaxed);
	return EPERM;
}

/* Whether the owner's protection allows the access. True if its mappings cannot be read. */
static bool is_permitted(pid_t pid, struct vb_range bytes, bool writing)
{
	VB_NO_CANCELLATION;
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;
	bool permitted = true;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);

	int fd = pid ? open(path, O_RDONLY | O_CLOEXEC) : -1;

	if (fd < 0)
		return true;
	vb_mappings_walk_file(&walk, fd, bytes);
	while (permitted && vb_mappings_next(&walk, &mapping))
		permitted = mapping.protection & (writing ? PROT_WRITE : PROT_READ);
	close(fd);
	return permitted;
}

static bool is_gone(const struct vb_region *region, struct vb_range bytes)
{
	return region->gone_end > bytes.start && region->gone_start < bytes.end;
}

enum {
	JUNK = 0xdb
};

/* A card would reach the old pages, which nothing else can see any more. */
static int through_lost_pages(struct transfer transfer)
{
	if (!transfer.writing)
		memset(transfer.bytes, JUNK, transfer.length);
	return 0;
}

static int by_owner(const struct vb_reach *reach, uint64_t offset, struct transfer transfer)
{
	if (reach->region->owner != vb_self)
		return vb_owner_copy(reach, offset, transfer.bytes, transfer.length,
				     transfer.writing);
	return directly(reach, offset, transfer) ? 0 : EFAULT;
}

/* Like a NIC on pinned pages, /proc/self/mem ignores protection. On-demand paging must not. */
static int through_kernel(const struct vb_reach *reach, uint64_t offset, struct transfer transfer)
{
	const struct vb_region *region = reach->region;
	struct vb_range bytes = { region->address + offset,
				  region->address + offset + transfer.length };
	pid_t pid = visible_pid(region->owner);

	/*
	 * Check this between reading the pid and using it, because a dead process's pid may be
	 * reused.
	 */
	if (!vb_process_alive(region->owner))
		return ESRCH;
	if (is_gone(region, bytes))
		return region->keeps_old_pages ? through_lost_pages(transfer) : EFAULT;

	int err = through_pid(reach->owner, pid, bytes.start, transfer);

	if (!err)
		return 0;

	int memory = vb_descriptor_number(reach->descriptors.memory);
	bool may_force = !(region->state & VB_STATE_ON_DEMAND) ||
			 (err == EPERM && is_permitted(pid, bytes, transfer.writing));

	if (may_force && memory < 0)
		return by_owner(reach, offset, transfer);
	if (may_force && through_file(memory, bytes.start, transfer))
		return 0;
	return vb_process_alive(region->owner) ? EFAULT : ESRCH;
}

int vb_reach_transfer(const struct vb_reach *reach, uint64_t offset, char *bytes, uint32_t length,
		      bool writing)
{
	const struct vb_shared_part *shared_part = &reach->region->shared_part;
	struct vb_range shared = { shared_part->offset, shared_part->offset + shared_part->length };
	int err = 0;

	while (!err && length) {
		struct transfer part = { .bytes = bytes, .length = length, .writing = writing };
		bool inside = vb_range_has(shared, offset);

		if (offset < shared.end)
			part.length = (uint32_t)VB_MIN(
				length, (inside ? shared.end : shared.start) - offset);
		part.ordered = writing && part.length == length && length > 1;
		err = inside ? through_shared_part(reach, offset, part)
			     : through_kernel(reach, offset, part);
		offset += part.length;
		bytes += part.length;
		length -= part.length;
	}
	return err;
}

/* Maps the page for a moment: other processes use CPU atomics on this word, so we must too. */
int vb_reach_atomic(const struct vb_reach *reach, uint64_t offset, enum vb_atomic_op op,
		    uint64_t operand, uint64_t swap, uint64_t *original)
{
	const struct vb_region *region = reach->region;
	uint64_t position = region->shared_part.position + (offset - region->shared_part.offset);
	uint64_t page =
		vb_map(0, vb_page_size(), VB_READ_WRITE, MAP_SHARED,
		       vb_descriptor_number(reach->descriptors.pool), vb_page_floor(position));

	if (!page && region->owner == vb_self)
		return ENOMEM;
	if (!page)
		return vb_process_alive(region->owner)
			       ? vb_owner_atomic(reach, offset, op, operand, swap, original)
			       : ESRCH;
	*original = vb_word_atomic(vb_pointer(page + position % vb_page_size()), op, operand, swap);
	vb_unmap(page, vb_page_size());
	return 0;
}
