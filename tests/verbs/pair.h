/* Two endpoints in one process, each on a context of its own: `a` requests and `b` responds. */
#pragma once

#include "verbs/tables.h"

struct pair {
	struct endpoint *a, *b;
};

#define UNCONNECTED_PAIR(...) pair_open((struct endpoint_options){ __VA_ARGS__ })
#define PAIR(...) pair_connect(UNCONNECTED_PAIR(__VA_ARGS__))

struct pair pair_open(struct endpoint_options options);
struct pair pair_connect(struct pair pair);

/* A request from `a`, with a receive posted at `b` if the opcode needs one. */
struct request prepare(struct pair pair, enum ibv_wr_opcode opcode, uint32_t length);

/* Waits until the request has succeeded on both sides. */
void finish(struct pair pair, enum ibv_wr_opcode opcode);

/* Provokes a local error, which takes RC to ERR and the other types to SQE. */
void fail_a_send(struct endpoint *endpoint);

/* Through RESET, with new PSNs as the endpoints' attributes give them. */
void reconnect(struct pair pair);

/* Fills `b`'s receive queue, in which only a polled completion then frees a slot. */
void expect_polling_to_free_a_receive(struct pair pair, uint32_t depth);
