/* Messages that carry a descriptor over a Unix socket. */
#pragma once

#include <stddef.h>

/* -1 stands for no descriptor, in both. */
void send_with_descriptor(int socket, const void *data, size_t length, int fd);
int receive_with_descriptor(int socket, void *data, size_t length);
