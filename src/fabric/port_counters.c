/* Moves threads' counts to the ports' records, and sums both for a reader. */
#include "fabric/port_counters.h"

#include "fabric/hardware.h"

_Static_assert(VB_MAX_RECORDS <= 1 << 16, "a flow holds two ids");

/* All that the guard's threads have sent, or with VB_RECEIVED have read from peers. */
static struct vb_port_totals totals_of(const struct vb_guard *guard, enum vb_direction direction)
{
	struct vb_port_totals totals = { 0, guard->further_packets[direction] };

	for (enum vb_traffic_kind kind = 0; kind < VB_TRAFFIC_KINDS; kind++) {
		if ((kind == VB_TRAFFIC_READ) != (direction == VB_RECEIVED))
			continue;
		totals.bytes += guard->traffic[kind].bytes;
		totals.packets += guard->traffic[kind].requests;
	}
	return totals;
}

/* The part of that which belongs to the present flow. */
static struct vb_port_totals unmoved(const struct vb_guard *guard, enum vb_direction direction)
{
	uint64_t bytes = guard->moved[direction].bytes, packets = guard->moved[direction].packets;
	struct vb_port_totals totals = totals_of(guard, direction);

	/* A reader may meet a guard that is being cleared for another process. */
	return (struct vb_port_totals){ totals.bytes - VB_MIN(bytes, totals.bytes),
					totals.packets - VB_MIN(packets, totals.packets) };
}

void vb_port_count(uint32_t port, enum vb_direction direction, uint64_t bytes, uint64_t packets)
{
	if (!port || !packets)
		return;
	vb_port_record(port)->counts[direction].bytes += bytes;
	vb_port_record(port)->counts[direction].packets += packets;
}

VB_APART void vb_flow_switch(struct vb_guard *guard, uint32_t flow)
{
	uint32_t old = guard->flow;

	for (enum vb_direction direction = 0; direction < VB_DIRECTIONS; direction++) {
		struct vb_port_totals totals = unmoved(guard, direction);

		if (!totals.packets)
			continue;
		guard->moved[direction].bytes += totals.bytes;
		guard->moved[direction].packets += totals.packets;
		vb_port_count(old >> 16, direction, totals.bytes, totals.packets);
		vb_port_count((uint16_t)old, !direction, totals.bytes, totals.packets);
	}
	atomic_store_explicit(&guard->flow, flow, memory_order_relaxed);
}

static void add(struct vb_port_totals *sum, struct vb_port_totals more)
{
	sum->bytes += more.bytes;
	sum->packets += more.packets;
}

void vb_port_read_counts(const struct vb_fabric *fabric, uint32_t port,
			 struct vb_port_totals totals[VB_DIRECTIONS])
{
	for (enum vb_direction direction = 0; direction < VB_DIRECTIONS; direction++) {
		const struct vb_port_count *count = &fabric->device_ports[port].counts[direction];

		add(&totals[direction], (struct vb_port_totals){ count->bytes, count->packets });
		for (uint32_t slot = fabric->guard_count; slot--;) {
			const struct vb_guard *guard = &fabric->guards[slot];
			uint32_t flow = guard->flow;

			if (flow >> 16 == port)
				add(&totals[direction], unmoved(guard, direction));
			if ((uint16_t)flow == port)
				add(&totals[direction], unmoved(guard, !direction));
		}
	}
}
