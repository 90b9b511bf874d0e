#include "support/waiting.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <time.h>

enum {
	SPIN_US = 20,
	NAP_US = 20,
};

uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void sleep_us(uint64_t microseconds)
{
	struct timespec left = { .tv_sec = (time_t)(microseconds / 1000000),
				 .tv_nsec = (long)(microseconds % 1000000 * 1000) };

	while (nanosleep(&left, &left) && errno == EINTR)
		continue;
}

void sleep_ms(uint64_t milliseconds)
{
	sleep_us(milliseconds * 1000);
}

bool keep_waiting(struct wait *wait)
{
	uint64_t now = now_us();

	if (!wait->start_us)
		wait->start_us = now;
	/* On a busy machine sched_yield() gives away a whole time slice; a nap does not. */
	if (now - wait->start_us > SPIN_US)
		sleep_us(NAP_US);
	return now - wait->start_us < (uint64_t)PATIENCE_MS * 1000;
}

bool readable_within(int fd, int milliseconds)
{
	struct pollfd watch = { .fd = fd, .events = POLLIN };
	int ready;

	do
		ready = poll(&watch, 1, milliseconds);
	while (ready < 0 && errno == EINTR);
	REQUIRE(ready >= 0 && !(watch.revents & POLLNVAL));
	return ready;
}

void set_nonblocking(int fd)
{
	REQUIRE(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0);
}
