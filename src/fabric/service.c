#include "fabric/service.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/thread.h"

static void fire_timers(struct vb_watch *watch);

static int epoll_fd = -1;
static struct vb_watch alarm_clock = { .fd = -1, .ready = fire_timers };

static pthread_mutex_t callback_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t timer_mutex = PTHREAD_MUTEX_INITIALIZER;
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
		alarm.it_value = vb_timespec(timer_of(timers.next)->due | 1);
	timerfd_settime(alarm_clock.fd, TFD_TIMER_ABSTIME, &alarm, NULL);
}

void vb_timer_arm(struct vb_timer *timer, uint64_t due)
{
	pthread_mutex_lock(&timer_mutex);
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
	pthread_mutex_unlock(&timer_mutex);
}

static void fire_timers(struct vb_watch *watch VB_UNUSED)
{
	uint64_t now = vb_now();

	pthread_mutex_lock(&timer_mutex);
	while (!vb_list_empty(&timers) && timer_of(timers.next)->due <= now) {
		struct vb_timer *timer = timer_of(vb_list_take(&timers));

		pthread_mutex_unlock(&timer_mutex);
		timer->fire(timer);
		pthread_mutex_lock(&timer_mutex);
	}
	set_alarm_clock();
	pthread_mutex_unlock(&timer_mutex);
}

int vb_service_watch(struct vb_watch *watch)
{
	/* A packet wakes one of the processes that share a socket, not hundreds. */
	struct epoll_event event = { .events = EPOLLIN | EPOLLEXCLUSIVE, .data.ptr = watch };

	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) ? errno : 0;
}

void vb_service_unwatch(struct vb_watch *watch)
{
	epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

bool vb_service_try_pause(void)
{
	return !pthread_mutex_trylock(&callback_mutex);
}

void vb_service_resume(void)
{
	pthread_mutex_unlock(&callback_mutex);
}

struct launch {
	int (*setup)(void);
	int err;
	sem_t done;
};

static void *serve(void *argument)
{
	struct launch *launch = argument;
	int err = launch->err = launch->setup();

	pthread_setname_np(pthread_self(), "verbena");
	sem_post(&launch->done);
	if (err)
		return NULL;
	for (;;) {
		struct epoll_event event;
		int count = epoll_wait(epoll_fd, &event, 1, -1);

		if (count == 1) {
			struct vb_watch *watch = event.data.ptr;

			pthread_mutex_lock(&callback_mutex);
			watch->ready(watch);
			pthread_mutex_unlock(&callback_mutex);
		} else if (errno != EINTR) {
			/* The program closed our descriptor. Peers will take us for dead. */
			return NULL;
		}
	}
}

static int launch_thread(int (*setup)(void))
{
	struct launch launch = { .setup = setup };
	pthread_t thread;

	sem_init(&launch.done, 0, 0);

	int err = vb_thread_start(&thread, serve, &launch);

	if (!err) {
		pthread_detach(thread);
		while (sem_wait(&launch.done))
			;
		err = launch.err;
	}
	sem_destroy(&launch.done);
	return err;
}

static void close_descriptors(void)
{
	if (epoll_fd >= 0)
		close(epoll_fd);
	if (alarm_clock.fd >= 0)
		close(alarm_clock.fd);
	epoll_fd = alarm_clock.fd = -1;
}

int vb_service_start(int (*setup)(void))
{
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	alarm_clock.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

	int err = epoll_fd < 0 || alarm_clock.fd < 0 ? errno : vb_service_watch(&alarm_clock);

	if (!err)
		err = launch_thread(setup);
	if (err)
		close_descriptors();
	return err;
}

static void lock_timers(void)
{
	pthread_mutex_lock(&timer_mutex);
}

static void unlock_timers(void)
{
	pthread_mutex_unlock(&timer_mutex);
}

static void forget_parent(void)
{
	close_descriptors();
	pthread_mutex_init(&callback_mutex, NULL);
	while (vb_list_take(&timers))
		;
	unlock_timers();
}

__attribute__((constructor)) static void handle_forks(void)
{
	vb_fork_register(VB_FORK_SERVICE, &(struct vb_fork_hooks){ lock_timers, unlock_timers,
								   forget_parent, NULL });
}
