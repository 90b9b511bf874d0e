/* The one lock over librdmacm's state. */
#include "cm/lock.h"

#include "base/mutex.h"

#include <pthread.h>

static struct vb_mutex cm_mutex = VB_MUTEX(VB_RANK_CM);
static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;
static _Thread_local int cancel_state;

void vb_cm_lock(void)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	vb_mutex_lock(&cm_mutex);
}

bool vb_cm_try_lock(void)
{
	if (!vb_mutex_try_lock(&cm_mutex))
		return false;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	return true;
}

void vb_cm_unlock(void)
{
	vb_mutex_unlock(&cm_mutex);
	pthread_setcancelstate(cancel_state, NULL);
}

void vb_cm_unlock_in_child(void)
{
	pthread_cond_init(&acknowledged, NULL);
	vb_cm_unlock();
}

bool vb_cm_await_acknowledgement(const struct timespec *deadline)
{
	return !(deadline ? pthread_cond_timedwait(&acknowledged, &cm_mutex.native, deadline)
			  : pthread_cond_wait(&acknowledged, &cm_mutex.native));
}

void vb_cm_announce_acknowledgement(void)
{
	pthread_cond_broadcast(&acknowledged);
}
