/*
 * Litmus tests: one short round of requests, repeated to see which outcomes a hostile card gives.
 */
#pragma once

#include "support/harness.h"

enum {
	/* A message of this size is several packets, and is delayed as a bulky one. */
	BULK = 8192,
	/* Places in either buffer, beyond a bulky message. */
	WORD_A = BULK + 64,
	WORD_B = BULK + 128,
	WORD_C = BULK + 192,
};

/* Two connected endpoints in this process. The one CQ of each takes all its completions. */
struct rig {
	struct endpoint *a, *b;
	struct ibv_cq *idle_cq;
	unsigned round;
	void *extra; /* for a test's own objects; NULL in a new rig */
};

/* Returns whether the outcome was seen. It leaves nothing outstanding. */
typedef bool round_body(struct rig *rig, const void *argument);

enum verdict {
	NEVER,
	MAY,
	MAY_WITHIN_A_HOST, /* packets do not show it to the thread that both sends and takes them */
};

void litmus(enum verdict verdict, enum ibv_qp_type type, round_body *body, const void *argument);

/* For main(). The environment may choose another seed. */
int run_hostile_suite(int argc, char **argv, const char *behaviours);

/* Lets the card take a step, as any poll does. */
void idle(struct rig *rig);

#define WATCH_UNTIL(rig, condition)                       \
	for (unsigned spins_ = 0; !(condition); spins_++) \
	watch(rig, spins_)
void watch(struct rig *rig, unsigned spins);

/* These poll without a pause at first, so that the program's calls set the card's pace. */
struct ibv_wc await_any(struct rig *rig, struct ibv_cq *cq);
struct ibv_wc await_success(struct rig *rig, struct endpoint *endpoint);

uint64_t load(const struct endpoint *endpoint, size_t offset);
void store(struct endpoint *endpoint, size_t offset, uint64_t value);

/* Signaled. An atomic adds what is at `here`. */
struct request request_between(struct endpoint *endpoint, enum ibv_wr_opcode opcode, size_t here,
			       size_t there, uint32_t length);
