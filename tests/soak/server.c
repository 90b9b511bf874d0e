/* Serving calls. All callers share one SRQ and one CQ, and so the locks of both. */
#include "soak/worker.h"

enum {
	RECEIVES = 8,
	/* Receives are taken in order, so one that so many overtake has been lost. */
	MOST_OVERTAKERS = 4096,
	POISON = 0xdb,
};

static struct session {
	worker_id caller;
	struct endpoint *endpoint; /* NULL between calls */
	struct buffer buffer;
	uint32_t messages;
	bool has_last_receive;
	struct buffer retired; /* the last call's, which nothing may change any more */
} sessions[SEATS];

static struct ibv_mr *receive_buffers;
static uint64_t posted[RECEIVES], post_count; /* each buffer's wr_id */

static uint8_t *receive_buffer(size_t index)
{
	return (uint8_t *)receive_buffers->addr + index * LONGEST_MESSAGE;
}

static void repost(struct ibv_srq *srq, size_t index)
{
	struct ibv_sge sge = { (uintptr_t)receive_buffer(index), LONGEST_MESSAGE,
			       receive_buffers->lkey };
	struct ibv_recv_wr wr = { .wr_id = ++post_count * RECEIVES + index,
				  .sg_list = &sge,
				  .num_sge = 1 };
	struct ibv_recv_wr *bad;

	posted[index] = wr.wr_id;
	REQUIRE(!ibv_post_srq_recv(srq, &wr, &bad));
	for (size_t i = 0; i < RECEIVES; i++)
		REQUIRE(post_count - posted[i] / RECEIVES < MOST_OVERTAKERS);
}

void open_server(struct home *home)
{
	struct buffer buffer = buffer_make((size_t)RECEIVES * LONGEST_MESSAGE);

	receive_buffers = make_mr(home->pd, buffer.bytes, buffer.size, IBV_ACCESS_LOCAL_WRITE);
	home->arrivals = make_cq(home->pd->context, RECEIVES);
	home->srq = make_srq(home->pd, RECEIVES, 1);
	for (size_t i = 0; i < RECEIVES; i++)
		repost(home->srq, i);
}

static struct session *session_of(uint32_t qpn)
{
	for (struct session *session = sessions; session < sessions + SEATS; session++) {
		if (session->endpoint && session->endpoint->qp->qp_num == qpn)
			return session;
	}
	FAIL("QP %#x is none of ours", qpn);
}

void poll_arrivals(const struct home *home)
{
	struct ibv_wc arrival;
	int polled;

	begin(POLLING);
	while ((polled = ibv_poll_cq(home->arrivals, 1, &arrival))) {
		struct session *session = session_of(arrival.qp_num);
		size_t index = arrival.wr_id % RECEIVES;

		REQUIRE(polled == 1 && arrival.wr_id == posted[index]);
		if (arrival.status) {
			excuse(arrival.status, session->caller);
		} else {
			REQUIRE(arrival.imm_data == session->messages);
			expect_pattern(receive_buffer(index), arrival.byte_len,
				       session->endpoint->remote.qpn + session->messages++);
		}
		repost(home->srq, index);
	}
}

static bool has_last_receive(const struct home *home, const struct session *session)
{
	struct ibv_context *context = home->pd->context;
	struct ibv_async_event event;

	while (readable_within(context->async_fd, 0)) {
		REQUIRE(!ibv_get_async_event(context, &event));
		if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
			session_of(event.element.qp->qp_num)->has_last_receive = true;
		ibv_ack_async_event(&event);
	}
	return session->has_last_receive;
}

static void end_session(const struct home *home, struct session *session)
{
	expect_filled(session->retired.bytes, session->retired.size, POISON);
	buffer_free(session->retired);

	/* Or the receives that the QP has taken would go with it. */
	begin(DESTROYING);
	move_to(session->endpoint, IBV_QPS_ERR);
	WAIT_UNTIL(has_last_receive(home, session));
	poll_arrivals(home);
	endpoint_close(session->endpoint);
	session->endpoint = NULL;
	session->retired = session->buffer;
	memset(session->retired.bytes, POISON, session->retired.size);
}

void take_call(const struct home *home, const struct letter *letter)
{
	struct session *session = &sessions[letter->from % SEATS];

	if (session->endpoint)
		end_session(home, session);
	*session = (struct session){ .caller = letter->from,
				     .buffer = buffer_make(letter->size),
				     .retired = session->retired };
	session->endpoint = endpoint_on(
		(struct endpoint_options){ .srq = home->srq, .recv_cq = home->arrivals },
		session->buffer);
	endpoint_connect(session->endpoint, letter->address, letter->is_calm);
	send_letter(letter->from, (struct letter){ .kind = ANSWER,
						   .address = endpoint_address(session->endpoint),
						   .seed = session->buffer.seed });
}

void take_hang_up(const struct home *home, const struct letter *letter)
{
	struct session *session = &sessions[letter->from % SEATS];

	if (!session->endpoint || session->caller != letter->from)
		return;
	if (letter->is_whole) {
		poll_arrivals(home);
		REQUIRE(session->messages == letter->messages);
		REQUIRE(digest_of(session->buffer.bytes, session->buffer.size) == letter->digest);
	}
	end_session(home, session);
}

bool step_session(const struct home *home, unsigned seat)
{
	struct session *session = &sessions[seat];

	/* Sometimes while the caller is still dying. */
	if (session->endpoint &&
	    (is_dead(session->caller) || (is_doomed(session->caller) && !random_below(4))))
		end_session(home, session);
	return session->endpoint;
}
