/* Sets and reads the bits that tell a process which of its QPs need attention. */
#include "fabric/bells.h"

static void ring(vb_pid id, struct vb_bells *bells, uint32_t bell, uint32_t attention)
{
	if (!vb_process_alive(id))
		return;
	/*
	 * Set the bits in the opposite order to that in which vb_bells_answer() reads them, so that
	 * it misses none.
	 */
	atomic_fetch_or(&bells->rung[bell / 64], UINT64_C(1) << bell % 64);
	atomic_fetch_or(&bells->summary, UINT64_C(1) << bell / 64);
	vb_process_alert(id, (enum vb_attention)attention);
}

void vb_bell_ring_for_qp(vb_pid owner, uint32_t qpn)
{
	ring(owner, &vb_process_get(owner)->qp_bells, vb_qp_bell(qpn), VB_ATTENTION_QPS);
}

void vb_bells_answer(struct vb_bells *bells, void (*answer)(uint32_t bell))
{
	for (uint64_t words = atomic_exchange(&bells->summary, 0); words; words &= words - 1) {
		uint32_t word = (uint32_t)__builtin_ctzll(words);

		for (uint64_t rung = atomic_exchange(&bells->rung[word], 0); rung; rung &= rung - 1)
			answer(word * 64 + (uint32_t)__builtin_ctzll(rung));
	}
}

static bool take_place(struct vb_waiters *waiters)
{
	for (int i = 0; i < VB_WAITERS; i++) {
		if (atomic_load(&waiters->processes[i]) == vb_self)
			return true;
	}
	for (int i = 0; i < VB_WAITERS; i++) {
		vb_pid other = atomic_load(&waiters->processes[i]);

		if ((!other || !vb_process_alive(other)) &&
		    atomic_compare_exchange_strong(&waiters->processes[i], &other, vb_self))
			return true;
	}
	return false;
}

bool vb_waiters_join(struct vb_waiters *waiters)
{
	if (!take_place(waiters))
		return false;
	atomic_store(&waiters->any, true);
	return true;
}

VB_APART void vb_waiters_wake_all(struct vb_waiters *waiters)
{
	atomic_store(&waiters->any, false);
	for (int i = 0; i < VB_WAITERS; i++) {
		_Atomic vb_pid *place = &waiters->processes[i];
		vb_pid id = atomic_load(place) ? atomic_exchange(place, 0) : 0;

		if (id)
			ring(id, &vb_process_get(id)->receive_bells, waiters->bell % VB_BELLS,
			     VB_ATTENTION_RECEIVES);
	}
}
