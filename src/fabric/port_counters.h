/*
 * The traffic of each port, as sysfs shows it. Adding each request to its ports' records would
 * take locked instructions on shared lines. So a thread's own counts are taken to belong to one
 * flow, a pair of ports, and are moved to the records only when it turns to another flow.
 */
#pragma once

#include "fabric/layout.h"

struct vb_port_totals {
	uint64_t bytes, packets;
};

/* The ids of the requester's port and of the responder's, which is 0 if that counts by itself. */
static inline uint32_t vb_flow(uint32_t from_port, uint32_t to_port)
{
	return from_port << 16 | to_port;
}

/* By the guard's thread, or by whoever takes the guard over, before it counts in that flow. */
void vb_flow_switch(struct vb_guard *guard, uint32_t flow);

/* For packets from the wire, whose requester may be on another host. */
void vb_port_count(uint32_t port, enum vb_direction direction, uint64_t bytes, uint64_t packets);

/* Adds the port's traffic so far to `totals`. The fabric may be one that is only peeked at. */
void vb_port_read_counts(const struct vb_fabric *fabric, uint32_t port,
			 struct vb_port_totals totals[VB_DIRECTIONS]);
