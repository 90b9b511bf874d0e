/* Tells whether a dead process still has a thread that is copying in the kernel. */
#include "fabric/dying.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "fabric/guard.h"

static VB_THREAD_LOCAL struct {
	pid_t process; /* in which the rest was found: a forked child has another thread id */
	uint32_t id;
	struct robust_list_head *locks;
} thread;

/* The kernel also marks the one lock that a thread says it is about to take. */
void vb_kernel_copy_begin(void)
{
	struct vb_guard *guard = vb_own_guard;
	size_t size;

	if (thread.process != vb_process_get(vb_self)->linux_pid) {
		thread.process = vb_process_get(vb_self)->linux_pid;
		thread.id = (uint32_t)gettid();
		if (syscall(SYS_get_robust_list, 0L, &thread.locks, &size))
			thread.locks = NULL;
	}
	if (!guard || !thread.locks)
		return;
	thread.locks->list_op_pending =
		(struct robust_list *)((uintptr_t)&guard->copier - thread.locks->futex_offset);
	atomic_store_explicit(&guard->copier, thread.id, memory_order_release);
}

void vb_kernel_copy_end(void)
{
	if (!vb_own_guard || !thread.locks)
		return;
	atomic_store_explicit(&vb_own_guard->copier, 0, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	thread.locks->list_op_pending = NULL;
}

bool vb_process_is_gone(vb_pid id)
{
	if (vb_process_alive(id))
		return false;

	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (const struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		if (atomic_load(&guard->owner) == id && vb_guard_is_copying(guard))
			return false;
	}
	return true;
}
