/* Rsockets on the loopback address that are closed when the test ends. */
#pragma once

#include <fcntl.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#include "support/harness.h"

#define EXPECT_ERRNO(call, error)                   \
	do {                                        \
		assert_int_equal((long)(call), -1); \
		assert_int_equal(errno, error);     \
	} while (0)

struct pair {
	int client, server;
};

int open_socket(void);
void close_socket(int fd);
void set_option(int fd, int level, int name, int value);
int get_option(int fd, int level, int name);

/* Binds to a free port and listens. */
int listening(int fd);
struct sockaddr_storage address_of(int fd);
int dial(int fd, struct sockaddr_storage address);
int accept_from(int listener);
/* Connects `client` to a listener made of `server`, whose options the accepted socket gets. */
struct pair join(int client, int server);
struct pair connected_pair(void);

/* What rpoll() reports within `milliseconds`. */
int events_of(int fd, int events, int milliseconds);
void send_text(int fd, const char *text);
void expect_text(int fd, const char *text);
void expect_end(int fd);
