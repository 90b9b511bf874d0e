/* Assertions about what the device does. A failure names the line of the test. */
#pragma once

#include "support/endpoint.h"

#include <errno.h>

#define HERE __FILE__, __LINE__

/* These wait for the next completion, and return it. */
#define next_completion(cq) next_completion_at(HERE, cq)
#define expect_completion(cq, status) expect_completion_at(HERE, cq, status)
#define expect_send(endpoint, status) expect_completion((endpoint)->send_cq, status)
#define expect_receive(endpoint, status) expect_completion((endpoint)->recv_cq, status)
#define expect_no_completion(cq) expect_no_completion_at(HERE, cq)

/* Waits for the next asynchronous event, and returns it acknowledged. */
#define expect_event(context, type) expect_event_at(HERE, context, type)
#define expect_no_event(context) expect_no_event_at(HERE, context)

#define expect_state(endpoint, state) expect_state_at(HERE, endpoint, state)

/* For verbs that fail by returning NULL and setting errno. */
#define expect_refusal(call, error) (errno = 0, expect_refusal_at(HERE, call, error))

#define expect_filled(memory, length, byte) expect_filled_at(HERE, memory, length, byte)
#define expect_pattern(memory, length, seed) expect_pattern_at(HERE, memory, length, seed)

/* Sends a message from `a` to `b`, and checks both completions and the bytes. */
#define expect_delivery(a, b) expect_delivery_at(HERE, a, b)

struct ibv_wc next_completion_at(const char *file, int line, struct ibv_cq *cq);
struct ibv_wc expect_completion_at(const char *file, int line, struct ibv_cq *cq,
				   enum ibv_wc_status status);
void expect_no_completion_at(const char *file, int line, struct ibv_cq *cq);
struct ibv_async_event expect_event_at(const char *file, int line, struct ibv_context *context,
				       enum ibv_event_type type);
void expect_no_event_at(const char *file, int line, struct ibv_context *context);
void expect_state_at(const char *file, int line, const struct endpoint *endpoint,
		     enum ibv_qp_state state);
void expect_refusal_at(const char *file, int line, const void *object, int error);
void expect_filled_at(const char *file, int line, const void *memory, size_t length, uint8_t byte);
void expect_pattern_at(const char *file, int line, const void *memory, size_t length,
		       uint64_t seed);
void expect_delivery_at(const char *file, int line, struct endpoint *a, struct endpoint *b);
