/* Small verbs programs that write down all that they can observe, so that runs can be compared. */
#pragma once

#include "support/harness.h"

enum path {
	FAST_PATH,
	FULL_PATH,
	WIRE,
	PATHS
};

struct transcript {
	size_t length;
	char text[8192];
};

/* The requester `a`, the responder `b`, and a pair that takes no part. */
struct program {
	enum path path;
	struct transcript *transcript;
	struct endpoint *a, *b, *bystanders[2];
	unsigned receives; /* posted to `b` and not completed */
};

/* Connects a pair, and repeats good requests until a fast path would have learnt them. */
void program_start(struct program *program, enum ibv_qp_type type, enum ibv_mtu mtu,
		   bool expects_silence);

/* Resets `b`, and brings it to `state` with its present attributes. */
void program_reconnect(struct program *program, enum ibv_qp_state state, int psn_ahead_by);

/* A third QP that is connected to `b` with the PSN that `b` expects, though `b` is not to it. */
struct endpoint *program_add_stranger(struct program *program);

/* Posts a request, waits until nothing more can come of it, and writes down what did. */
enum ibv_wc_status program_request(struct program *program, struct endpoint *from,
				   struct request request);

/* Goes on with random steps, some of them wrong. */
void program_run_at_random(struct program *program);
