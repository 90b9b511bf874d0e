/* A simulated network, whose every choice comes from the tests' seeded generator. */
#pragma once

#include "protocol/rig.h"

enum {
	MOST_IN_FLIGHT = 512
};

struct flight {
	uint64_t arrives_at;
	uint8_t *bytes;
	size_t size;
	bool is_marked;
};

struct network {
	struct vb_outbox outbox;
	struct vb_route route;
	uint64_t now;
	unsigned lost_percent, late_percent, doubled_percent;
	uint64_t latency;
	size_t longest_packet; /* 0 for no limit */
	/* Packets with data queue for a bottleneck, if it takes any time for each. */
	uint64_t time_per_packet, busy_until;
	size_t queue_limit, marks_from;	       /* in packets; 0 for never */
	uint64_t stalled_until;		       /* the receiver has no CPU */
	struct flight flights[MOST_IN_FLIGHT]; /* the next to arrive is last */
	size_t count;
	uint64_t sent, sent_bytes, overflows, notifications;
};

/* Empty and faultless, until the test ends. */
struct network *make_network(struct ibv_context *context);

/* Drops what is on its way. */
void empty_network(struct network *network);

/* Lets time pass until `limit` or the next arrival, and delivers what has arrived. */
void advance_network(struct network *network, uint64_t limit);
