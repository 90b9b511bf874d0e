/* Keeps each thread's call, and the list of those that are destroying an object. */
#include "real/passage.h"

#include <errno.h>

#include "base/cancellation.h"
#include "base/spin.h"

VB_THREAD_LOCAL struct vb_passage *vb_passage;
VB_THREAD_LOCAL bool vb_is_in_system;

static struct vb_spinlock lock = VB_SPINLOCK(VB_RANK_LEAF);
static struct vb_list destructions = VB_LIST_INIT(destructions);

void vb_passage_begin(struct vb_passage *passage)
{
	passage->cancel_state = vb_cancellation_disable();
	passage->outer = vb_passage;
	vb_passage = passage;
	if (!passage->destroys)
		return;
	vb_spin_lock(&lock);
	vb_list_append(&destructions, &passage->node);
	vb_spin_unlock(&lock);
}

void vb_passage_end(struct vb_passage *passage)
{
	int error = passage->has_arrived ? passage->error : errno;

	if (passage->destroys) {
		vb_spin_lock(&lock);
		vb_list_remove(&passage->node);
		vb_spin_unlock(&lock);
	}
	vb_passage = passage->outer;
	vb_cancellation_restore(&passage->cancel_state);
	errno = error;
}

bool vb_system_enter(void)
{
	bool was_inside = vb_is_in_system;

	vb_is_in_system = true;
	return was_inside;
}

void vb_system_leave(const bool *was_inside)
{
	vb_is_in_system = *was_inside;
	if (vb_passage && !*was_inside) {
		vb_passage->has_arrived = true;
		vb_passage->error = errno;
	}
}

static bool is_being_destroyed(const void *object)
{
	bool found = false;

	vb_spin_lock(&lock);
	vb_list_for_each(node, &destructions)
		found |= vb_container_of(node, struct vb_passage, node)->destroys == object;
	vb_spin_unlock(&lock);
	return found;
}

void *vb_fresh(void *object)
{
	int saved_errno = errno;

	for (unsigned rounds = 0; object && is_being_destroyed(object);)
		vb_back_off(&rounds);
	errno = saved_errno;
	return object;
}

static void forget_other_threads(void)
{
	vb_spin_init(&lock, VB_RANK_LEAF);
	vb_list_init(&destructions);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_other_threads);
}
