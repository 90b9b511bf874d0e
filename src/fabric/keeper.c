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

static bool ask(struct vb_keeper_request request)
{
	int fd = vb_keeper_connect(), answer = EPIPE;

	if (fd < 0)
		return false;
	if (TEMP_FAILURE_RETRY(send(fd, &request, sizeof(request), MSG_NOSIGNAL)) < 0 ||
	    TEMP_FAILURE_RETRY(recv(fd, &answer, sizeof(answer), 0)) < 0)
		answer = errno;
	close(fd);
	errno = answer;
	return !answer;
}

bool vb_cluster_cut_tcp(struct vb_path_key path, bool is_cut)
{
	return ask((struct vb_keeper_request){ is_cut ? VB_KEEPER_CUT : VB_KEEPER_RESTORE, path });
}

bool vb_cluster_end_processes(uint32_t node)
{
	return ask((struct vb_keeper_request){ VB_KEEPER_END, { .to_node = node } });
}
