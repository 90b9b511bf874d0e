#include "protocol/network.h"

#include "base/clock.h"

#define LATENCY (20 * VB_MICROSECOND)
/* Long enough for a packet to be overtaken by its own retransmissions. */
#define LONGEST_DELAY (20 * VB_MILLISECOND)

static bool happens(unsigned percent)
{
	return random_below(100) < percent;
}

static void launch(struct network *network, const uint8_t *bytes, size_t size)
{
	if (happens(network->lost_percent) || network->count == MOST_IN_FLIGHT)
		return;

	uint64_t delay = happens(network->late_percent) ? random_size(LONGEST_DELAY) : 0;
	struct flight flight = { network->now + LATENCY + delay, malloc(size), size };
	size_t place = network->count++;

	REQUIRE(flight.bytes);
	memcpy(flight.bytes, bytes, size);
	for (; place && network->flights[place - 1].arrives_at <= flight.arrives_at; place--)
		network->flights[place] = network->flights[place - 1];
	network->flights[place] = flight;
}

static void transmit(struct vb_outbox *outbox, const struct vb_batch_of_packets *batch)
{
	struct network *network = vb_container_of(outbox, struct network, outbox);

	for (size_t at = 0; at < batch->size; at += batch->segment) {
		network->sent++;
		for (int copies = 1 + happens(network->doubled_percent); copies--;)
			launch(network, batch->bytes + at,
			       VB_MIN(batch->segment, batch->size - at));
	}
}

void empty_network(struct network *network)
{
	while (network->count)
		free(network->flights[--network->count].bytes);
}

static int dispose_network(void *network)
{
	empty_network(network);
	free(network);
	return 0;
}

struct network *make_network(struct ibv_context *context)
{
	struct network *network = defer(dispose_network, calloc(1, sizeof(*network)));

	network->outbox.transmit = transmit;
	network->outbox.send_window = 32;
	network->route = own_route(context);
	network->now = 1;
	return network;
}

static uint64_t next_arrival(const struct network *network)
{
	return network->count ? network->flights[network->count - 1].arrives_at : VB_NEVER;
}

void advance_network(struct network *network, uint64_t limit)
{
	uint64_t next = VB_MIN(limit, next_arrival(network));

	REQUIRE(next != VB_NEVER);
	network->now = VB_MAX(next, network->now + VB_MICROSECOND);
	/* A real receiver reads any number of packets before it answers. */
	for (size_t most = random_between(1, 16);
	     most-- && next_arrival(network) <= network->now;) {
		struct flight flight = network->flights[--network->count];

		REQUIRE(receive_packet(&network->outbox, &network->route, flight.bytes,
				       flight.size));
		free(flight.bytes);
	}
	vb_outbox_flush(&network->outbox);
}
