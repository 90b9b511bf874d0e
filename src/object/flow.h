/* Steering rules, and the tables with which they spread frames over work queues. */
#pragma once

#include "object/object.h"

enum vb_layer {
	VB_LAYER_VLAN = 1 << 0,
	VB_LAYER_IPV4 = 1 << 1,
	VB_LAYER_IPV6 = 1 << 2,
	VB_LAYER_TCP = 1 << 3,
	VB_LAYER_UDP = 1 << 4,
	VB_LAYERS_TRANSPORT = VB_LAYER_TCP | VB_LAYER_UDP,
};

enum {
	VB_FLOW_PRIORITIES = 16,
	VB_RSS_KEY_SIZE = 40,
	VB_MAX_INDIRECTION_LOG = 11,
};

/* What a rule can look at, in network order. The fields of a missing layer are zero. */
union vb_flow_fields {
	struct {
		struct ibv_flow_eth_filter ethernet;
		uint8_t source[16], destination[16]; /* IPv4 uses the first four bytes */
		__be32 flow_label;
		__be16 source_port, destination_port;
		uint8_t protocol;
		uint8_t traffic_class;
		uint8_t layers; /* enum vb_layer */
	};
	uint64_t words[8];
};

struct vb_indirection_record {
	struct vb_object object;
	uint32_t size;
	uint32_t queues[]; /* a work queue is a QP record that only receives */
};

struct vb_rss {
	vb_ref table;	 /* 0 if there is no spreading */
	uint32_t fields; /* enum ibv_rx_hash_fields */
	uint8_t key[VB_RSS_KEY_SIZE];
};

struct vb_flow_rule {
	enum ibv_flow_attr_type type;
	uint16_t priority;
	bool traps; /* hides the frame from rules of lower priority */
	bool drops;
	union vb_flow_fields value, mask; /* `value` has no bit outside `mask` */
};

/* It keeps its QP alive, and through that the table and its work queues. */
struct vb_flow_record {
	struct vb_object object;
	uint32_t qpn;
	struct vb_flow_rule rule;
	struct vb_rss rss;
};
