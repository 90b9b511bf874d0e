/* Two connected endpoints, each on a context of its own. */
#pragma once

#include "support/faults.h"
#include "support/harness.h"

struct link {
	struct endpoint *a, *b;
};

#define LINK(...) link_between(ENDPOINT(__VA_ARGS__), ENDPOINT(__VA_ARGS__))

static inline struct link link_between(struct endpoint *a, struct endpoint *b)
{
	/* 4 ms for each of 8 tries. */
	a->attr.timeout = b->attr.timeout = 10;
	connect_pair(a, b);
	return (struct link){ a, b };
}

/* For tests in which the retries must not run out. */
static inline struct link patient_link(uint8_t timeout)
{
	struct link link = { ENDPOINT(), ENDPOINT() };

	link.a->attr.timeout = timeout;
	connect_pair(link.a, link.b);
	return link;
}

static inline void expect_write(struct endpoint *endpoint, enum ibv_wc_status status)
{
	uint64_t id = post_op(endpoint, IBV_WR_RDMA_WRITE, 8);

	assert_int_equal(expect_send(endpoint, status).wr_id, id);
}
