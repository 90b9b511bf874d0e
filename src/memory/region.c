#include "memory/region.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "fabric/lock.h"

_Atomic(struct vb_views *) vb_views[VB_MAX_PROCESSES];

int vb_memory_attach(void)
{
	return 0;
}
void vb_memory_introduce(vb_pid peer VB_UNUSED)
{
}
void vb_memory_sweep(void)
{
}
void vb_region_deregister(struct vb_region *region VB_UNUSED)
{
}
int vb_region_adopt(const struct vb_region *region VB_UNUSED)
{
	return 0;
}
char *vb_region_map_window(const struct vb_region *region VB_UNUSED)
{
	return NULL;
}

int vb_region_register(struct vb_region *region, void *address, size_t length, unsigned flags)
{
	size_t skew = (uintptr_t)address % (size_t)getpagesize();
	int advice = flags & VB_REGION_WRITABLE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	if (!(flags & VB_REGION_ON_DEMAND) && length &&
	    madvise((char *)address - skew, length + skew, advice))
		return EFAULT;
	*region = (struct vb_region){ .owner = vb_self,
				      .address = (uintptr_t)address,
				      .length = length,
				      .direct_for = flags & VB_REGION_ON_DEMAND ? VB_PID_NEVER_ALIVE
										: vb_self };
	return 0;
}

static int transfer(const struct vb_span *span, size_t at, char *bytes, size_t length, bool write)
{
	if (span->bytes) {
		vb_copy_in_order(write ? span->bytes + at : bytes, write ? bytes : span->bytes + at,
				 length);
		return 0;
	}
	if (!vb_process_alive(span->region->owner))
		return ESRCH;

	char *far = (char *)(uintptr_t)(span->region->address + span->offset + at);
	struct iovec local = { bytes, length },
		     remote[] = { { far, length - 1 }, { far + length - 1, 1 } };
	pid_t pid = vb_process_get(span->region->owner)->linux_pid;

	if ((write ? process_vm_writev : process_vm_readv)(pid, &local, 1, remote, 2, 0) ==
	    (ssize_t)length)
		return 0;
	return write ? VB_FAULT_TO : VB_FAULT_FROM;
}

int vb_span_copy_indirect(const struct vb_span *to, const struct vb_span *from)
{
	char bounce[16384];
	int err = 0;

	for (size_t at = 0; !err && at < to->length; at += sizeof(bounce)) {
		size_t length = VB_MIN(sizeof(bounce), to->length - at);

		err = transfer(from, at, bounce, length, false);
		if (!err)
			err = transfer(to, at, bounce, length, true);
	}
	return err;
}

int vb_span_atomic(const struct vb_span *target, enum vb_atomic_op op, uint64_t operand,
		   uint64_t swap, uint64_t *original)
{
	struct vb_lock *lock = vb_fabric_atomic_lock(0);

	if (vb_lock_try(lock) == VB_LOCK_BUSY) {
		vb_process_wake(vb_self);
		return EAGAIN;
	}

	int err = transfer(target, 0, (char *)original, 8, false);
	uint64_t value = op == VB_ATOMIC_ADD	 ? *original + operand
			 : op == VB_ATOMIC_STORE ? operand
			 : *original == operand	 ? swap
						 : *original;

	if (!err)
		err = transfer(target, 0, (char *)&value, 8, true);
	vb_lock_release(lock);
	return err < 0 ? VB_FAULT_TO : err;
}
