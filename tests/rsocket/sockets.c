#include "rsocket/sockets.h"

/* A place for each descriptor, to give defer() an address. */
static char handles[FD_SETSIZE];

static int close_handle(void *handle)
{
	return rclose((int)((char *)handle - handles));
}

static int keep(int fd)
{
	assert_in_range(fd, 0, FD_SETSIZE - 1);
	defer(close_handle, &handles[fd]);
	return fd;
}

int open_socket(void)
{
	return keep(rsocket(AF_INET, SOCK_STREAM, 0));
}

void close_socket(int fd)
{
	release(&handles[fd]);
}

void set_option(int fd, int level, int name, int value)
{
	assert_int_equal(rsetsockopt(fd, level, name, &value, sizeof(value)), 0);
}

int get_option(int fd, int level, int name)
{
	int value = -1;
	socklen_t length = sizeof(value);

	assert_int_equal(rgetsockopt(fd, level, name, &value, &length), 0);
	return value;
}

int listening(int fd)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	assert_int_equal(rbind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(rlisten(fd, 1), 0);
	return fd;
}

struct sockaddr_storage address_of(int fd)
{
	struct sockaddr_storage address = { 0 };
	socklen_t length = sizeof(address);

	assert_int_equal(rgetsockname(fd, (struct sockaddr *)&address, &length), 0);
	return address;
}

int dial(int fd, struct sockaddr_storage address)
{
	return rconnect(fd, (struct sockaddr *)&address, sizeof(address));
}

int accept_from(int listener)
{
	return keep(raccept(listener, NULL, NULL));
}

struct pair join(int client, int server)
{
	assert_int_equal(dial(client, address_of(listening(server))), 0);

	struct pair pair = { client, accept_from(server) };
	assert_int_equal(events_of(pair.server, POLLOUT, PATIENCE_MS), POLLOUT);
	return pair;
}

struct pair connected_pair(void)
{
	int server = open_socket();

	return join(open_socket(), server);
}

int events_of(int fd, int events, int milliseconds)
{
	struct pollfd entry = { .fd = fd, .events = (short)events };
	int ready = rpoll(&entry, 1, milliseconds);

	assert_int_equal(ready, entry.revents != 0);
	return entry.revents;
}

void send_text(int fd, const char *text)
{
	assert_int_equal(rwrite(fd, text, strlen(text)), strlen(text));
}

void expect_text(int fd, const char *text)
{
	char received[64] = "";

	assert_int_equal(rrecv(fd, received, strlen(text), MSG_WAITALL), strlen(text));
	assert_string_equal(received, text);
}

void expect_end(int fd)
{
	char byte;

	assert_int_equal(rread(fd, &byte, 1), 0);
}
