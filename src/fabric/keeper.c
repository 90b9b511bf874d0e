/* Sending requests to a cluster's keeper. */
#include "fabric/keeper.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* The directory's own path may be too long for a socket's address. */
struct sockaddr_un vb_keeper_address(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" VB_KEEPER_FILE,
		 vb_fabric_dir());
	return address;
}

int vb_keeper_connect(void)
{
	const struct sockaddr_un address = vb_keeper_address();
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (fd < 0 ||
	    !TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr *)&address, sizeof(address))))
		return fd;

	int cause = errno;

	close(fd);
	errno = cause == ECONNREFUSED ? ENOENT : cause;
	return -1;
}

/* The answer, or -1 and errno. */
static int ask(enum vb_keeper_task task)
{
	const struct vb_keeper_request request = { .task = task };
	int fd = vb_keeper_connect(), answer = -EPIPE;

	if (fd < 0)
		return -1;
	if (TEMP_FAILURE_RETRY(send(fd, &request, sizeof(request), MSG_NOSIGNAL)) < 0 ||
	    TEMP_FAILURE_RETRY(recv(fd, &answer, sizeof(answer), 0)) < 0)
		answer = -errno;
	close(fd);
	if (answer < 0)
		errno = -answer;
	return VB_MAX(answer, -1);
}

bool vb_keeper_attend(void)
{
	return !ask(VB_KEEPER_ATTEND);
}

unsigned vb_keeper_count_rails(void)
{
	int rails = ask(VB_KEEPER_COUNT_RAILS);

	return rails < 0 ? 0 : (unsigned)rails;
}
