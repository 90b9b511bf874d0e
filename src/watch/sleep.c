/* Shows the checks each call that may sleep on a completion channel. */
#include "check/sleeping.h"

#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/time.h>

#include "shim/next.h"

/* What poll() and ppoll() become in a program that is built with _FORTIFY_SOURCE. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		const sigset_t *mask, size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

VB_DEFINE_NEXT(poll)
VB_DEFINE_NEXT(ppoll)
VB_DEFINE_NEXT(__poll_chk)
VB_DEFINE_NEXT(__ppoll_chk)
VB_DEFINE_NEXT(select)
VB_DEFINE_NEXT(pselect)
VB_DEFINE_NEXT(epoll_wait)
VB_DEFINE_NEXT(epoll_pwait)

/* Each of these returns false if a signal ended the sleep, and else leaves the time to come. */
static bool watch_milliseconds(struct vb_sleep sleep, int *timeout)
{
	if (!*timeout || !verbena_sleep_is_suspect())
		return true;

	struct timespec left = { *timeout / 1000, *timeout % 1000 * 1000000L };

	sleep.timeout = *timeout < 0 ? NULL : &left;
	if (!verbena_before_sleep(&sleep))
		return false;
	if (sleep.timeout)
		*timeout = (int)(left.tv_sec * 1000 + (left.tv_nsec + 999999) / 1000000);
	return true;
}

static bool watch_timespec(struct vb_sleep sleep, const struct timespec **timeout,
			   struct timespec *left)
{
	if (!verbena_sleep_is_suspect())
		return true;
	if (*timeout) {
		*left = **timeout;
		*timeout = sleep.timeout = left;
	}
	return verbena_before_sleep(&sleep);
}

VB_APART static bool watch_sets(int count, fd_set *const sets[3], const sigset_t *mask,
				const struct timespec **timeout, struct timespec *left)
{
	static const short events[] = { POLLIN, POLLOUT, POLLPRI };
	struct pollfd fds[FD_SETSIZE];
	struct vb_sleep sleep = { .call = "select", .fds = fds, .mask = mask };

	for (int fd = 0; count <= FD_SETSIZE && fd < count; fd++) {
		int wanted = 0;

		for (size_t i = 0; i < VB_COUNT(events); i++)
			wanted |= sets[i] && FD_ISSET(fd, sets[i]) ? events[i] : 0;
		if (wanted)
			fds[sleep.count++] = (struct pollfd){ .fd = fd, .events = (short)wanted };
	}
	return watch_timespec(sleep, timeout, left);
}

static struct vb_sleep in_poll(struct pollfd *fds, nfds_t count, const sigset_t *mask)
{
	return (struct vb_sleep){ .call = "poll", .fds = fds, .count = count, .mask = mask };
}

static bool watch_epoll(int epoll, int *timeout, const sigset_t *mask)
{
	struct pollfd fd = { .fd = epoll, .events = POLLIN };

	return watch_milliseconds((struct vb_sleep){ "epoll_wait", &fd, 1, true, NULL, mask },
				  timeout);
}

VB_EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	return watch_milliseconds(in_poll(fds, count, NULL), &timeout)
		       ? next_poll()(fds, count, timeout)
		       : -1;
}

VB_EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size)
{
	return watch_milliseconds(in_poll(fds, count, NULL), &timeout)
		       ? next___poll_chk()(fds, count, timeout, size)
		       : -1;
}

VB_EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		    const sigset_t *mask)
{
	struct timespec left;

	return watch_timespec(in_poll(fds, count, mask), &timeout, &left)
		       ? next_ppoll()(fds, count, timeout, mask)
		       : -1;
}

VB_EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
			  const sigset_t *mask, size_t size)
{
	struct timespec left;

	return watch_timespec(in_poll(fds, count, mask), &timeout, &left)
		       ? next___ppoll_chk()(fds, count, timeout, mask, size)
		       : -1;
}

VB_EXPORT int select(int count, fd_set *reads, fd_set *writes, fd_set *errors,
		     struct timeval *timeout)
{
	if (verbena_sleep_is_suspect() && (!timeout || (unsigned long)timeout->tv_usec < 1000000)) {
		struct timespec left = { 0 };
		const struct timespec *limit = timeout ? &left : NULL;

		if (timeout)
			TIMEVAL_TO_TIMESPEC(timeout, &left);

		bool goes_on = watch_sets(count, (fd_set *[]){ reads, writes, errors }, NULL,
					  &limit, &left);

		if (timeout)
			TIMESPEC_TO_TIMEVAL(timeout, &left);
		if (!goes_on)
			return -1;
	}
	return next_select()(count, reads, writes, errors, timeout);
}

VB_EXPORT int pselect(int count, fd_set *reads, fd_set *writes, fd_set *errors,
		      const struct timespec *timeout, const sigset_t *mask)
{
	struct timespec left;

	if (verbena_sleep_is_suspect() &&
	    !watch_sets(count, (fd_set *[]){ reads, writes, errors }, mask, &timeout, &left))
		return -1;
	return next_pselect()(count, reads, writes, errors, timeout, mask);
}

VB_EXPORT int epoll_wait(int epoll, struct epoll_event *events, int room, int timeout)
{
	return watch_epoll(epoll, &timeout, NULL) ? next_epoll_wait()(epoll, events, room, timeout)
						  : -1;
}

VB_EXPORT int epoll_pwait(int epoll, struct epoll_event *events, int room, int timeout,
			  const sigset_t *mask)
{
	return watch_epoll(epoll, &timeout, mask)
		       ? next_epoll_pwait()(epoll, events, room, timeout, mask)
		       : -1;
}
