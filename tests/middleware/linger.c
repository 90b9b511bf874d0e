/*
 * Preloaded into fi_pingpong, so that neither side disconnects before the other has finished.
 * Otherwise libfabric may lose the last message, as docs/programs.md explains.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
	CONTROL_PORT = 47592
};

static bool is_control_connection(int fd)
{
	struct sockaddr_in own = { 0 }, peer = { 0 };
	socklen_t own_size = sizeof(own), peer_size = sizeof(peer);

	return !getsockname(fd, (struct sockaddr *)&own, &own_size) &&
	       !getpeername(fd, (struct sockaddr *)&peer, &peer_size) &&
	       (ntohs(own.sin_port) == CONTROL_PORT || ntohs(peer.sin_port) == CONTROL_PORT);
}

/* Each side closes that connection once it has the last message, and then frees its endpoint. */
__attribute__((visibility("default"))) int close(int fd)
{
	int (*next_close)(int) = dlsym(RTLD_NEXT, "close");
	char byte;

	if (is_control_connection(fd) && !shutdown(fd, SHUT_WR))
		while (read(fd, &byte, 1) > 0)
			;
	return next_close(fd);
}
