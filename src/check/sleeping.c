/*
 * Finds a sleep on the channel of a CQ that was armed while it held completions. Those raise no
 * event, so the sleeper learns of them only when another comes.
 */
#include "check/sleeping.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "check/queues.h"

/* A sleep that lasts this long is not about to be ended by the next completion. */
#define PATIENCE (200 * VB_MILLISECOND)

/* The CQs that held completions when they were armed. Under vb_check_lock. */
static struct vb_list suspects = VB_LIST_INIT(suspects);
static atomic_uint suspect_count;

struct suspect {
	struct vb_tracked *cq;
	int fd;
	uint32_t polls;
	bool was_polled_since_arming, has_other_poller;
};

static bool is_stranded(const struct vb_tracked *tracked)
{
	struct ibv_cq *cq = tracked->object;

	return tracked->creator == vb_check_pid &&
	       vb_insight_of(cq->context)->is_armed_over_completions(cq);
}

static void clear(struct vb_checked_cq *cq)
{
	if (!vb_list_linked(&cq->suspect))
		return;
	vb_list_remove(&cq->suspect);
	suspect_count--;
}

void vb_sleeping_note_arming(struct vb_tracked *tracked)
{
	const struct ibv_cq *verbs = tracked->object;
	struct vb_checked_cq *cq = tracked->cq;

	if (!cq || !verbs->channel || !vb_insight_of(verbs->context)->is_armed_over_completions)
		return;
	vb_spin_lock(&vb_check_lock);
	clear(cq);
	if (is_stranded(tracked)) {
		cq->tracked = tracked;
		cq->polls_at_arming = cq->polls;
		vb_list_append(&suspects, &cq->suspect);
		suspect_count++;
	}
	vb_spin_unlock(&vb_check_lock);
}

void vb_sleeping_forget(struct vb_tracked *tracked)
{
	if (tracked->kind != VB_TRACKED_CQ || !tracked->cq)
		return;
	vb_spin_lock(&vb_check_lock);
	clear(tracked->cq);
	vb_spin_unlock(&vb_check_lock);
}

/* The caller may be a signal handler, so the lock is only tried. */
static size_t list_suspects(struct suspect *found, size_t room)
{
	size_t count = 0;

	if (!vb_spin_try_lock(&vb_check_lock))
		return 0;
	vb_list_for_each(node, &suspects) {
		struct vb_checked_cq *cq = vb_container_of(node, struct vb_checked_cq, suspect);
		const struct ibv_cq *verbs = cq->tracked->object;

		if (!is_stranded(cq->tracked))
			clear(cq);
		else if (count < room)
			found[count++] = (struct suspect){
				.cq = cq->tracked,
				.fd = verbs->channel->fd,
				.polls = cq->polls,
				.was_polled_since_arming = cq->polls != cq->polls_at_arming,
				.has_other_poller = cq->poller && cq->poller != pthread_self(),
			};
	}
	vb_spin_unlock(&vb_check_lock);
	return count;
}

static bool epoll_has(int epoll, int fd)
{
	char line[256];
	bool has = false;

	snprintf(line, sizeof(line), "/proc/self/fdinfo/%d", epoll);

	FILE *file = fopen(line, "rce");

	while (file && !has && fgets(line, sizeof(line), file))
		has = !strncmp(line, "tfd:", 4) && strtol(line + 4, NULL, 10) == fd;
	if (file)
		fclose(file);
	return has;
}

static bool waits_for(const struct vb_sleep *sleep, int fd)
{
	if (sleep->is_epoll)
		return epoll_has(sleep->fds->fd, fd);
	for (nfds_t i = 0; i < sleep->count; i++) {
		if (sleep->fds[i].fd == fd && (sleep->fds[i].events & (POLLIN | POLLRDNORM)))
			return true;
	}
	return false;
}

/* The system call, unlike libc's function, leaves in `time` what is left of it. */
static long wait_for(struct pollfd *fds, nfds_t count, uint64_t *time, const sigset_t *mask)
{
	struct timespec left = { (time_t)(*time / VB_SECOND), (long)(*time % VB_SECOND) };
	long ready = syscall(SYS_ppoll, fds, count, &left, mask, (size_t)(_NSIG / 8));

	*time = (uint64_t)left.tv_sec * VB_SECOND + (uint64_t)left.tv_nsec;
	return ready;
}

static bool has_event(int fd)
{
	return wait_for(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, &(uint64_t){ 0 }, NULL);
}

static void judge(const struct vb_sleep *sleep, const struct suspect *suspect, bool was_woken,
		  bool was_long)
{
	struct vb_checked_cq *cq = suspect->cq->cq;
	/* A program that leaves completions for later, or for another thread, may mean to. */
	bool may_be_meant = suspect->was_polled_since_arming || suspect->has_other_poller;
	VB_FINDING(finding);

	if (may_be_meant && !was_long)
		return;
	vb_spin_lock(&vb_check_lock);
	if (vb_list_linked(&cq->suspect) && cq->polls == suspect->polls &&
	    (was_woken || is_stranded(suspect->cq))) {
		vb_find(&finding, was_woken || suspect->has_other_poller ? VB_WARNING : VB_ERROR,
			"lost-wakeup", "CQ",
			"%s slept on the channel of an armed CQ that is not empty; completions "
			"that came before ibv_req_notify_cq raise no event, so poll until the CQ "
			"is empty after arming it",
			sleep->call);
		vb_finding_relate(&finding, "created", &suspect->cq->created);
		clear(cq);
	}
	vb_spin_unlock(&vb_check_lock);
	vb_finding_report(&finding);
}

static bool watch(const struct vb_sleep *sleep, const struct suspect *suspect)
{
	struct timespec *timeout = sleep->timeout;
	uint64_t span = timeout && !timeout->tv_sec ? VB_MIN((uint64_t)timeout->tv_nsec, PATIENCE)
						    : PATIENCE;
	uint64_t left = 0;
	long ready = wait_for(sleep->fds, sleep->count, &left, sleep->mask);

	/* A call that returns at once does not sleep. */
	if (ready)
		return ready > 0 || errno != EINTR;
	left = span;
	ready = wait_for(sleep->fds, sleep->count, &left, sleep->mask);

	bool is_interrupted = ready < 0 && errno == EINTR;

	if (timeout && (timeout->tv_nsec -= (long)(span - left)) < 0) {
		timeout->tv_nsec += VB_SECOND;
		timeout->tv_sec--;
	}
	judge(sleep, suspect, ready, !ready && span == PATIENCE);
	return !is_interrupted;
}

bool verbena_sleep_is_suspect(void)
{
	return atomic_load_explicit(&suspect_count, memory_order_relaxed);
}

bool verbena_before_sleep(const struct vb_sleep *sleep)
{
	const struct timespec *timeout = sleep->timeout;
	struct suspect found[16];
	int saved_errno = errno;
	bool goes_on = true;

	if (timeout && (timeout->tv_sec < 0 || (uint64_t)timeout->tv_nsec >= VB_SECOND ||
			(!timeout->tv_sec && !timeout->tv_nsec)))
		return true;
	for (size_t i = list_suspects(found, VB_COUNT(found)); i--;) {
		if (waits_for(sleep, found[i].fd) && !has_event(found[i].fd)) {
			goes_on = watch(sleep, &found[i]);
			break;
		}
	}
	errno = goes_on ? saved_errno : EINTR;
	return goes_on;
}

/* We cannot tell which signal came, so a read is taken to restart only if it would after any. */
static bool reads_restart(void)
{
	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction action;

		if (!sigaction(signal, NULL, &action) && action.sa_handler != SIG_DFL &&
		    action.sa_handler != SIG_IGN && !(action.sa_flags & SA_RESTART))
			return false;
	}
	return true;
}

int vb_sleeping_before_event(const struct ibv_comp_channel *channel)
{
	struct pollfd fd = { .fd = channel->fd, .events = POLLIN };
	const struct vb_sleep sleep = { .call = "ibv_get_cq_event", .fds = &fd, .count = 1 };

	if (!verbena_sleep_is_suspect() || (fcntl(fd.fd, F_GETFL) & O_NONBLOCK))
		return 0;
	return verbena_before_sleep(&sleep) || reads_restart() ? 0 : EINTR;
}
