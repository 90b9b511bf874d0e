/* The service thread: one epoll set, and a timerfd that stands for the soonest timer. */
#include "fabric/service.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "base/ordering.h"
#include "base/spin.h"
#include "base/thread.h"
#include "devtools/valgrind.h"
#include "fabric/last_thread.h"

static void fire_timers(struct vb_watch *watch);

static struct vb_descriptor epoll;
static struct vb_watch alarm_clock = { .ready = fire_timers };
static pthread_t thread;
static _Atomic pid_t thread_id; /* 0 tells the thread to end */

static struct vb_mutex callback_mutex = VB_MUTEX(VB_RANK_SERVICE_CALLBACK);
static struct vb_mutex timer_mutex = VB_MUTEX(VB_RANK_TIMERS);
static struct vb_list timers = VB_LIST_INIT(timers); /* soonest first */

static struct vb_timer *timer_of(struct vb_list *node)
{
	return vb_container_of(node, struct vb_timer, node);
}

/* Setting it also clears a past expiry. */
static void set_alarm_clock(void)
{
	struct itimerspec alarm = { 0 };

	if (!vb_list_empty(&timers))
		alarm.it_value = vb_timespec(vb_clock_alarm_for(timer_of(timers.next)->due));
	timerfd_settime(vb_descriptor_number(alarm_clock.descriptor), TFD_TIMER_ABSTIME, &alarm,
			NULL);
}

void vb_timer_arm(struct vb_timer *timer, uint64_t due)
{
	vb_mutex_lock(&timer_mutex);
	if (vb_list_linked(&timer->node) && due < timer->due)
		vb_list_remove(&timer->node);
	if (!vb_list_linked(&timer->node)) {
		struct vb_list *later = timers.next;

		while (later != &timers && timer_of(later)->due <= due)
			later = later->next;
		timer->due = due;
		vb_list_append(later, &timer->node);
		if (timers.next == &timer->node)
			set_alarm_clock();
	}
	vb_mutex_unlock(&timer_mutex);
}

static void fire_timers(struct vb_watch *watch VB_UNUSED)
{
	uint64_t now = vb_now();

	vb_mutex_lock(&timer_mutex);
	while (!vb_list_empty(&timers) && timer_of(timers.next)->due <= now) {
		struct vb_timer *timer = timer_of(vb_list_take(&timers));

		vb_mutex_unlock(&timer_mutex);
		timer->fire(timer);
		vb_mutex_lock(&timer_mutex);
	}
	set_alarm_clock();
	vb_mutex_unlock(&timer_mutex);
}

int vb_service_watch(struct vb_watch *watch)
{
	/* A packet wakes one of the processes that share a socket, not hundreds. */
	struct epoll_event event = { .events = EPOLLIN | EPOLLEXCLUSIVE, .data.ptr = watch };

	vb_note_sending(watch);
	return epoll_ctl(vb_descriptor_number(epoll), EPOLL_CTL_ADD,
			 vb_descriptor_number(watch->descriptor), &event)
		       ? errno
		       : 0;
}

void vb_service_unwatch(struct vb_watch *watch)
{
	epoll_ctl(vb_descriptor_number(epoll), EPOLL_CTL_DEL,
		  vb_descriptor_number(watch->descriptor), NULL);
}

bool vb_service_try_pause(void)
{
	return vb_mutex_try_lock(&callback_mutex);
}

void vb_service_resume(void)
{
	vb_mutex_unlock(&callback_mutex);
}

struct launch {
	int (*setup)(void);
	int err;
	sem_t done;
};

static void *serve(void *argument)
{
	struct launch *launch = argument;
	const struct vb_descriptor own_epoll = epoll;
	const pid_t own_id = gettid();

	thread_id = own_id;

	int err = launch->err = launch->setup();

	vb_valgrind_note_thread();
	pthread_setname_np(pthread_self(), "verbena");
	sem_post(&launch->done);
	while (!err && thread_id == own_id) {
		struct epoll_event event;
		int count = epoll_wait(vb_descriptor_number(own_epoll), &event, 1, -1);

		if (count == 1) {
			struct vb_watch *watch = event.data.ptr;

			vb_note_received(watch);
			vb_mutex_lock(&callback_mutex);
			if (thread_id == own_id)
				watch->ready(watch);
			vb_mutex_unlock(&callback_mutex);
		} else if (errno != EINTR) {
			/* The program closed our descriptor. Peers will take us for dead. */
			break;
		}
	}
	return NULL;
}

static int launch_thread(int (*setup)(void))
{
	struct launch launch = { .setup = setup };

	sem_init(&launch.done, 0, 0);

	int err = vb_thread_start(&thread, serve, &launch);

	if (!err) {
		while (sem_wait(&launch.done))
			;
		err = launch.err;
	}
	sem_destroy(&launch.done);
	return err;
}

static void forget_watches_and_timers(void)
{
	vb_descriptor_close(&epoll);
	vb_descriptor_close(&alarm_clock.descriptor);
	while (vb_list_take(&timers))
		;
}

/* pthread_join() returns a little before the thread is gone, and unshare() would still fail. */
static void await_thread(pid_t id)
{
	uint64_t deadline = vb_now() + VB_SECOND;

	pthread_join(thread, NULL);
	for (unsigned rounds = 0; !syscall(SYS_tgkill, getpid(), id, 0) && vb_now() < deadline;)
		vb_back_off(&rounds);
}

/* `id` is 0 if no thread was started. */
static void end_thread(pid_t id)
{
	vb_mutex_lock(&timer_mutex);
	if (id && !timerfd_settime(vb_descriptor_number(alarm_clock.descriptor), 0,
				   &(struct itimerspec){ .it_value.tv_nsec = 1 }, NULL))
		await_thread(id);
	else if (id)
		pthread_detach(thread);
	forget_watches_and_timers();
	vb_mutex_unlock(&timer_mutex);
}

void vb_service_stop(void)
{
	/* Under the lock, so that no callback runs later even if the thread cannot be woken. */
	vb_mutex_lock(&callback_mutex);

	pid_t id = atomic_exchange(&thread_id, 0);

	vb_mutex_unlock(&callback_mutex);
	end_thread(id);
}

int vb_service_start(int (*setup)(void))
{
	vb_mutex_lock(&timer_mutex);
	epoll = vb_descriptor_keep(epoll_create1(EPOLL_CLOEXEC));
	if (vb_descriptor_is_set(epoll))
		alarm_clock.descriptor = vb_descriptor_keep(
			timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));

	int err = vb_descriptor_is_set(alarm_clock.descriptor) ? vb_service_watch(&alarm_clock)
							       : errno;

	set_alarm_clock();
	vb_mutex_unlock(&timer_mutex);
	if (!err)
		err = launch_thread(setup);
	/* A thread whose setup failed runs no callback. */
	if (err)
		end_thread(atomic_exchange(&thread_id, 0));
	else
		vb_last_thread_watch();
	return err;
}

static void lock_timers(void)
{
	vb_mutex_lock(&timer_mutex);
}

static void unlock_timers(void)
{
	vb_mutex_unlock(&timer_mutex);
}

static void follow_clock(void)
{
	lock_timers();
	set_alarm_clock();
	unlock_timers();
}

static void forget_parent(void)
{
	thread_id = 0;
	forget_watches_and_timers();
	vb_mutex_reset(&callback_mutex);
	vb_last_thread_note_main();
	unlock_timers();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_clock_listen(follow_clock);
	vb_lifecycle_register(
		VB_ROOM_SERVICE,
		&(struct vb_lifecycle_hooks){ lock_timers, unlock_timers, forget_parent, NULL });
}
