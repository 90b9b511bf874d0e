/* Matches a frame against flow rules, to find the queues that get it. */
#include "transport/steering.h"

#include "fabric/topics.h"

#include <string.h>

/* A normal rule's rank is its priority. Default rules come after all of those. */
enum {
	DEFAULT_RANK = VB_FLOW_PRIORITIES,
	LONGEST_HASH_INPUT = 2 * 16 + 2 * 2,
};

static bool matches(const struct vb_flow_rule *rule, const union vb_flow_fields *fields)
{
	for (size_t i = 0; i < VB_COUNT(fields->words); i++) {
		if ((fields->words[i] & rule->mask.words[i]) != rule->value.words[i])
			return false;
	}
	return true;
}

static uint32_t toeplitz(const uint8_t key[VB_RSS_KEY_SIZE], const uint8_t *input, size_t length)
{
	uint64_t window = vb_load_be32(key);
	uint32_t hash = 0;

	for (size_t i = 0; i < length; i++) {
		window = window << 8 | key[i + sizeof(hash)];
		for (unsigned bit = 0; bit < 8; bit++) {
			if (input[i] & 0x80U >> bit)
				hash ^= (uint32_t)(window >> (8 - bit));
		}
	}
	return hash;
}

#define HASHED(bit, layer, field, size)                                 \
	{                                                               \
		bit, layer, offsetof(union vb_flow_fields, field), size \
	}

/* In the order in which they are hashed. */
static const struct hashed_field {
	uint32_t bit;
	uint8_t layer, offset, size;
} hashed_fields[] = {
	HASHED(IBV_RX_HASH_SRC_IPV4, VB_LAYER_IPV4, source, 4),
	HASHED(IBV_RX_HASH_DST_IPV4, VB_LAYER_IPV4, destination, 4),
	HASHED(IBV_RX_HASH_SRC_IPV6, VB_LAYER_IPV6, source, 16),
	HASHED(IBV_RX_HASH_DST_IPV6, VB_LAYER_IPV6, destination, 16),
	HASHED(IBV_RX_HASH_SRC_PORT_TCP, VB_LAYER_TCP, source_port, 2),
	HASHED(IBV_RX_HASH_DST_PORT_TCP, VB_LAYER_TCP, destination_port, 2),
	HASHED(IBV_RX_HASH_SRC_PORT_UDP, VB_LAYER_UDP, source_port, 2),
	HASHED(IBV_RX_HASH_DST_PORT_UDP, VB_LAYER_UDP, destination_port, 2),
};

static uint32_t spread(const struct vb_arena *arena, const struct vb_rss *rss,
		       const union vb_flow_fields *fields)
{
	const struct vb_indirection_record *table = vb_arena_at(arena, rss->table);
	uint8_t input[LONGEST_HASH_INPUT];
	size_t length = 0;

	for (size_t i = 0; i < VB_COUNT(hashed_fields); i++) {
		const struct hashed_field *field = &hashed_fields[i];

		if ((rss->fields & field->bit) && (fields->layers & field->layer)) {
			memcpy(input + length, (const char *)fields + field->offset, field->size);
			length += field->size;
		}
	}
	return table->queues[toeplitz(rss->key, input, length) & (table->size - 1)];
}

/* A walk over the rules that match a frame. The guard holds the one that it is at. */
struct walk {
	const struct vb_steering *steering;
	unsigned depth;
	uint32_t listener;
	struct vb_arena *arena;
	const struct vb_flow_record *flow;
};

static struct walk start_walk(const struct vb_steering *steering)
{
	return (struct walk){ .steering = steering, .depth = vb_guard_depth(steering->guard) };
}

static bool applies(const struct vb_flow_record *flow, const struct vb_steering *steering)
{
	/* A dead process's rules stay until its context is reclaimed, and must trap nothing. */
	return flow->object.kind == VB_KIND_FLOW && matches(&flow->rule, steering->fields) &&
	       (flow->qpn != steering->sender || flow->rule.type == IBV_FLOW_ATTR_SNIFFER) &&
	       vb_process_alive(flow->object.owner);
}

static bool step(struct walk *walk)
{
	struct vb_guard *guard = walk->steering->guard;

	do {
		vb_guard_drop_to(guard, walk->depth);
		walk->listener = vb_topic_next(VB_TOPIC_FRAMES, walk->listener);
		if (!walk->listener)
			return false;
		walk->flow = vb_number_find(guard, VB_TABLE_LISTENER, walk->listener, &walk->arena);
	} while (!walk->flow || !applies(walk->flow, walk->steering));
	return true;
}

static unsigned rank(const struct vb_flow_rule *rule)
{
	if (rule->type == IBV_FLOW_ATTR_NORMAL)
		return rule->priority;
	return rule->type == IBV_FLOW_ATTR_SNIFFER ? 0 : DEFAULT_RANK;
}

void vb_steering_begin(struct vb_steering *steering, struct vb_guard *guard,
		       const struct vb_frame *frame, uint32_t sender)
{
	steering->guard = guard;
	steering->fields = &frame->fields;
	steering->sender = sender;
	memset(steering->trapped_at, DEFAULT_RANK, sizeof(steering->trapped_at));
	for (struct walk walk = start_walk(steering); step(&walk);) {
		const struct vb_flow_rule *rule = &walk.flow->rule;
		uint8_t *best = &steering->trapped_at[vb_context_record(walk.arena)->device];

		if (rule->traps && rank(rule) < *best)
			*best = (uint8_t)rank(rule);
	}
}

uint32_t vb_steering_next(const struct vb_steering *steering, uint32_t after)
{
	uint32_t lowest = 0;

	for (struct walk walk = start_walk(steering); step(&walk);) {
		const struct vb_flow_record *flow = walk.flow;

		if (flow->rule.drops ||
		    rank(&flow->rule) > steering->trapped_at[vb_context_record(walk.arena)->device])
			continue;

		uint32_t qpn = flow->rss.table ? spread(walk.arena, &flow->rss, steering->fields)
					       : flow->qpn;

		if (qpn > after && (!lowest || qpn < lowest))
			lowest = qpn;
	}
	return lowest;
}
