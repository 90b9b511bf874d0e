/* What victims and bystanders do in the soak of stops. No two processes use the same key or QP. */
#pragma once

#include "support/harness.h"

#include <rdma/rdma_cma.h>

enum {
	LONGEST_NOTE = 8192
};

/* What a process has for all its life. */
struct workshop {
	struct endpoint *looped; /* connected to itself */
	struct endpoint *to_hub; /* its peer shares an SRQ and a CQ with those of the others */
	struct endpoint *datagrams;
	uint32_t notes_sent;
	uint64_t hub_count;
	/* If set, is called while a completion is awaited. */
	void (*while_waiting)(void);
};

struct chore {
	const char *name;
	void (*run)(struct workshop *shop);
};

extern const struct chore chores[];
extern const size_t chore_count;

/* `to_hub` is left for the caller to connect. */
struct workshop workshop_open(void);

/* An id that is bound to a port of 127.0.0.1, which is any if it is 0. NULL and errno otherwise. */
struct rdma_cm_id *bound_id(struct rdma_event_channel *channel, uint16_t port, bool reusable);
