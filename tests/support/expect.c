#include "support/expect.h"

#include "support/objects.h"
#include "support/random.h"
#include "support/waiting.h"
#include "support/work.h"

#include <stdlib.h>
#include <string.h>

static bool poll_one(const char *file, int line, struct ibv_cq *cq, struct ibv_wc *wc)
{
	int count = ibv_poll_cq(cq, 1, wc);

	if (count < 0)
		fail_at(file, line, "ibv_poll_cq returned %d", count);
	return count;
}

struct ibv_wc next_completion_at(const char *file, int line, struct ibv_cq *cq)
{
	struct wait wait = { 0 };
	struct ibv_wc wc;

	while (!poll_one(file, line, cq, &wc))
		if (!keep_waiting(&wait))
			fail_at(file, line, "no completion came");
	return wc;
}

struct ibv_wc expect_completion_at(const char *file, int line, struct ibv_cq *cq,
				   enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion_at(file, line, cq);

	if (wc.status != status)
		fail_at(file, line, "request %llu ended with \"%s\", not \"%s\"",
			(unsigned long long)wc.wr_id, ibv_wc_status_str(wc.status),
			ibv_wc_status_str(status));
	return wc;
}

void expect_no_completion_at(const char *file, int line, struct ibv_cq *cq)
{
	struct ibv_wc wc;

	sleep_ms(QUIET_MS);
	if (poll_one(file, line, cq, &wc))
		fail_at(file, line, "request %llu unexpectedly ended with \"%s\"",
			(unsigned long long)wc.wr_id, ibv_wc_status_str(wc.status));
}

static struct ibv_async_event take_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	REQUIRE(ibv_get_async_event(context, &event) == 0);
	ibv_ack_async_event(&event);
	return event;
}

struct ibv_async_event expect_event_at(const char *file, int line, struct ibv_context *context,
				       enum ibv_event_type type)
{
	if (!readable_within(context->async_fd, PATIENCE_MS))
		fail_at(file, line, "no event \"%s\" came", ibv_event_type_str(type));

	struct ibv_async_event event = take_event(context);

	if (event.event_type != type)
		fail_at(file, line, "the event is \"%s\", not \"%s\"",
			ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	return event;
}

void expect_no_event_at(const char *file, int line, struct ibv_context *context)
{
	if (!readable_within(context->async_fd, QUIET_MS))
		return;
	/* The descriptor may be readable for no reason, and then reading it would block. */
	set_nonblocking(context->async_fd);
	fail_at(file, line, "unexpected event \"%s\"",
		ibv_event_type_str(take_event(context).event_type));
}

void expect_state_at(const char *file, int line, const struct endpoint *endpoint,
		     enum ibv_qp_state state)
{
	enum ibv_qp_state actual = query_qp(endpoint->qp).qp_state;

	if (actual != state)
		fail_at(file, line, "the QP is in state %d, not %d", actual, state);
}

void expect_refusal_at(const char *file, int line, const void *object, int error)
{
	if (object)
		fail_at(file, line, "the call succeeded");
	if (errno != error)
		fail_at(file, line, "errno is %d (%s), not %d", errno, strerror(errno), error);
}

void expect_filled_at(const char *file, int line, const void *memory, size_t length, uint8_t byte)
{
	const uint8_t *bytes = memory;

	/* memcmp() is far faster than a loop, above all under the sanitizers. */
	if (!length || (bytes[0] == byte && memcmp(bytes, bytes + 1, length - 1) == 0))
		return;

	size_t at = 0;

	while (at < length - 1 && bytes[at] == byte)
		at++;
	fail_at(file, line, "byte %zu of %zu is %#x, not %#x", at, length, bytes[at], byte);
}

void expect_pattern_at(const char *file, int line, const void *memory, size_t length, uint64_t seed)
{
	uint8_t *expected = malloc(length + 1);

	REQUIRE(expected);
	fill_pattern(expected, length, seed);

	bool same = memcmp(memory, expected, length) == 0;

	free(expected);
	if (!same)
		fail_at(file, line, "the %zu bytes are not pattern %llu", length,
			(unsigned long long)seed);
}

void expect_delivery_at(const char *file, int line, struct endpoint *a, struct endpoint *b)
{
	const uint32_t length = 48;
	uint64_t seed = random_next();

	fill_pattern(a->buffer, length, seed);

	uint64_t receive = post_receive(b, length);
	uint64_t send = post_op(a, IBV_WR_SEND, length);

	if (expect_completion_at(file, line, a->send_cq, IBV_WC_SUCCESS).wr_id != send ||
	    expect_completion_at(file, line, b->recv_cq, IBV_WC_SUCCESS).wr_id != receive)
		fail_at(file, line, "an older request completed instead");
	expect_pattern_at(file, line, b->buffer + payload_offset(b), length, seed);
}
