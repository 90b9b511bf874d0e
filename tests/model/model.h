/* What two contexts should hold, each with its own memory, and RC QPs from one to the other. */
#pragma once

#include "support/harness.h"

enum {
	SIDES = 2,
	SLOTS = 4, /* for each kind of object */
	DEPTH = 4,
	MEMORY_SIZE = 64 << 10,
	LONGEST_REQUEST = 6000,
};

enum kind {
	PD,
	CQ,
	SRQ,
	MR,
	QP,
	KINDS
};

struct receive {
	uint64_t wr_id;
	struct ibv_sge sge;
};

/* One type for all kinds. A free slot is zeroed, apart from `side`. */
struct object {
	struct side *side;
	void *real;
	unsigned users;
	struct object *pd, *send_cq, *recv_cq, *srq;

	/* An MR's; `access` is a QP's too. */
	uint64_t start, length;
	uint32_t key;
	unsigned access;

	/* A QP's or an SRQ's, oldest first. */
	struct receive receives[DEPTH];
	size_t receive_count;

	/* A QP's. The ends of a connection have the same number, which is not used again. */
	enum ibv_qp_state state;
	struct object *peer;
	uint64_t connection;
	bool has_request; /* which waits for the end of SQD */
	struct request request;
};

extern struct side {
	struct ibv_context *context;
	uint8_t *memory, *expected_memory;
	uint32_t stale_key;
	struct object objects[KINDS][SLOTS];
} sides[SIDES];

static inline struct ibv_qp *real_qp(const struct object *qp)
{
	return qp->real;
}

/* objects.c */

/* A live object at random, or NULL. */
struct object *pick(struct side *side, enum kind kind);
void create_something(struct side *side);
void destroy_something(struct side *side);
void destroy_everything(struct side *side);
void change_an_mr(struct side *side);
void resize_a_cq(struct side *side);

/* steps.c */
void connect_two_qps(struct side *side);
void change_a_state(struct side *side);
void post_a_receive(struct side *side);
void post_a_request(struct side *side);

/* rules.c: what the specification says will happen. */
bool is_answered(const struct object *qp);
void predict_failure(struct object *qp);
void predict_request(struct object *qp);

/* outcomes.c */
struct expectation {
	const struct object *qp;
	bool is_receive;
	bool may_be_any_error;
	struct ibv_wc wc;
};

void expect(struct expectation expectation);

/* A failed request may have changed these bytes. */
void allow_any_bytes(struct side *side, uint64_t address, uint64_t length);

/* Waits for what is expected, and compares completions, states and memory with the model. */
void settle(void);

size_t times_seen(enum ibv_wc_status status);
