/* Many processes on one fabric: each talks to its two neighbours in a ring, and to a hub. */
#include "scale/limits.h"

enum {
	SPOKES = 255,
	MESSAGE = 4096,
	HUB = SPOKES,
};

struct spoke {
	size_t index;
	struct ring {
		struct address towards_next, towards_previous;
	} * ring;
};

/* The first half of a buffer is sent, and the second receives. */
static struct endpoint *open_endpoint(struct ibv_pd *pd)
{
	struct endpoint *endpoint = ENDPOINT(.pd = pd, .size = 2 * (size_t)MESSAGE, .depth = 2);

	/* Half a minute in all, as a peer may be the last of 255 to get the CPU. */
	endpoint->attr.timeout = 20;
	return endpoint;
}

static void send_message(struct endpoint *endpoint, uint64_t seed)
{
	fill_pattern(endpoint->buffer, MESSAGE, seed);
	post_receive_into(endpoint, buffer_sge(endpoint, MESSAGE, MESSAGE));
	post_op(endpoint, IBV_WR_SEND, MESSAGE);
}

/* So many processes must not all poll. */
static void expect_message(struct endpoint *endpoint, uint64_t seed)
{
	struct ibv_cq *cqs[] = { endpoint->send_cq, endpoint->recv_cq };
	struct ibv_wc completion;

	for (size_t i = 0; i < COUNT_OF(cqs); i++) {
		while (!ibv_poll_cq(cqs[i], 1, &completion))
			sleep_ms(10);
		assert_int_equal(completion.status, IBV_WC_SUCCESS);
	}
	expect_pattern(endpoint->buffer + MESSAGE, MESSAGE, seed);
}

static void be_a_spoke(struct peer *hub, const void *argument)
{
	const struct spoke *self = argument;
	size_t next = (self->index + 1) % SPOKES, previous = (self->index + SPOKES - 1) % SPOKES;
	struct ibv_pd *pd = make_pd(open_device(0));
	struct endpoint *to_hub = open_endpoint(pd);
	struct endpoint *to_next = open_endpoint(pd), *to_previous = open_endpoint(pd);

	self->ring[self->index] =
		(struct ring){ endpoint_address(to_next), endpoint_address(to_previous) };
	connect_peer(to_hub, hub);
	peer_hear(hub);
	connect_to(to_next, self->ring[next].towards_previous);
	connect_to(to_previous, self->ring[previous].towards_next);
	send_message(to_hub, self->index);
	send_message(to_next, self->index);
	send_message(to_previous, self->index);
	peer_tell(hub, 0);
	peer_hear(hub);
	expect_message(to_hub, HUB);
	expect_message(to_next, next);
	expect_message(to_previous, previous);
	peer_tell(hub, 0);
	peer_linger(hub);
}

static void let_all_take_a_step(struct peer **spokes)
{
	for (size_t i = 0; i < SPOKES; i++)
		peer_tell(spokes[i], 0);
	for (size_t i = 0; i < SPOKES; i++)
		peer_hear(spokes[i]);
}

static const struct limit {
	const char *name;
	unsigned descriptors;
} limits[] = {
	{ "the usual descriptors", USUAL_DESCRIPTORS },
	{ "too few to hold two for each peer", 640 },
};

TEST_EACH(two_hundred_and_fifty_six_processes_exchange_messages, limits)
{
	struct spoke spoke = { .ring = shared_memory(SPOKES * sizeof(*spoke.ring)) };
	struct endpoint *endpoints[SPOKES];
	struct peer *spokes[SPOKES];

	limit_descriptors(row->descriptors);
	for (; spoke.index < SPOKES; spoke.index++)
		spokes[spoke.index] = peer_start(be_a_spoke, &spoke);

	struct ibv_pd *pd = make_pd(open_device(0));

	for (size_t i = 0; i < SPOKES; i++) {
		endpoints[i] = open_endpoint(pd);
		connect_peer(endpoints[i], spokes[i]);
		send_message(endpoints[i], HUB);
	}
	let_all_take_a_step(spokes);
	for (size_t i = 0; i < SPOKES; i++)
		expect_message(endpoints[i], i);
	let_all_take_a_step(spokes);
	/* Some descriptors are still the program's. */
	for (int i = 0; i < 4; i++)
		open_device(0);
}
