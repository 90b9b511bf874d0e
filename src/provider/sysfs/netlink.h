/* The kernel's side of RDMA netlink, for the questions that `rdma` and UCX ask. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

/* Whole netlink messages, one after another. The caller frees `bytes`. */
struct vb_netlink_reply {
	char *bytes;
	size_t size;
};

/* Answers each request in a datagram from the socket at `port`. False if there is no memory. */
VB_EXPORT bool verbena_netlink_answer(const void *requests, size_t size, uint32_t port,
				      struct vb_netlink_reply *reply);
