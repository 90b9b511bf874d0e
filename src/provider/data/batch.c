/* Waits for another thread's batch of requests to end. */
#include "provider/data/batch.h"

#include "base/explain.h"

int vb_batch_await_end(const struct vb_batch *batch, struct vb_biased_lock *lock)
{
	if (batch->thread == vb_this_thread())
		return vb_refuse(EINVAL, "this thread has called ibv_wr_start on the QP, and not "
					 "yet ibv_wr_complete or ibv_wr_abort");
	for (unsigned rounds = 0; batch->thread; vb_biased_lock(lock)) {
		vb_biased_unlock(lock);
		vb_back_off(&rounds);
	}
	return 0;
}
