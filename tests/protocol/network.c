#include "protocol/network.h"

#include "base/clock.h"

#define LATENCY (20 * VB_MICROSECOND)
/* Long enough for a packet to be overtaken by its own retransmissions. */
#define LONGEST_DELAY (20 * VB_MILLISECOND)

enum {
	LONGEST_WITHOUT_DATA = 64,
	CNP_OPCODE = 0x81
};

static bool happens(unsigned percent)
{
	return random_below(100) < percent;
}

/* When the packet will have passed the bottleneck, or 0 if its queue is full. */
static uint64_t enqueue(struct network *network, size_t size, bool *is_marked)
{
	if (!network->time_per_packet || size <= LONGEST_WITHOUT_DATA)
		return network->now;

	uint64_t start = VB_MAX(VB_MAX(network->now, network->stalled_until), network->busy_until);
	size_t queued =
		(start - VB_MAX(network->now, network->stalled_until)) / network->time_per_packet;

	if (network->queue_limit && queued >= network->queue_limit) {
		network->overflows++;
		return 0;
	}
	*is_marked = network->marks_from && queued >= network->marks_from;
	return network->busy_until = start + network->time_per_packet;
}

static void launch(struct network *network, const struct vb_route *route, const uint8_t *bytes,
		   size_t size)
{
	bool is_marked = false;

	if (happens(network->lost_percent) || network->count == MOST_IN_FLIGHT ||
	    (network->longest_packet && size > network->longest_packet))
		return;

	uint64_t leaves_at = enqueue(network, size, &is_marked);

	if (!leaves_at)
		return;

	uint64_t delay = happens(network->late_percent) ? random_size(LONGEST_DELAY) : 0;
	struct flight flight = { leaves_at + network->latency + delay, malloc(size), size,
				 is_marked && IPTOS_ECN(route->traffic_class) };
	size_t place = network->count++;

	REQUIRE(flight.bytes);
	memcpy(flight.bytes, bytes, size);
	for (; place && network->flights[place - 1].arrives_at <= flight.arrives_at; place--)
		network->flights[place] = network->flights[place - 1];
	network->flights[place] = flight;
}

static void launch_batch(struct network *network, const struct vb_batch_of_packets *batch)
{
	for (size_t at = 0; at < batch->size; at += batch->segment) {
		size_t size = VB_MIN(batch->segment, batch->size - at);

		network->sent++;
		network->sent_bytes += size;
		network->notifications += batch->bytes[at] == CNP_OPCODE;
		for (int copies = 1 + happens(network->doubled_percent); copies--;)
			launch(network, &batch->route, batch->bytes + at, size);
	}
}

static void transmit(struct vb_outbox *outbox, const struct vb_batch_of_packets *batches,
		     unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		launch_batch(vb_container_of(outbox, struct network, outbox), &batches[i]);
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
	network->latency = LATENCY;
	network->now = 1;
	return network;
}

static uint64_t next_arrival(const struct network *network)
{
	if (!network->count)
		return VB_NEVER;
	return VB_MAX(network->flights[network->count - 1].arrives_at, network->stalled_until);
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
		struct vb_route route = network->route;

		route.traffic_class = flight.is_marked ? IPTOS_ECN_CE : 0;
		REQUIRE(receive_packet(&network->outbox, &route, flight.bytes, flight.size));
		free(flight.bytes);
	}
	vb_outbox_flush(&network->outbox);
}
