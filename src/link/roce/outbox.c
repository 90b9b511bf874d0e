/* Builds packets end to end in a batch, and seals each with its ICRC. */
#include "link/roce/outbox.h"

#include <string.h>

#include "base/faults.h"

static struct vb_batch_of_packets *open_batch(struct vb_outbox *outbox)
{
	return &outbox->batches[outbox->closed];
}

static void forget_batches(struct vb_outbox *outbox)
{
	outbox->closed = 0;
	outbox->batches[0].size = 0;
}

void vb_outbox_clear(struct vb_outbox *outbox)
{
	forget_batches(outbox);
	outbox->has_ack = false;
}

static void send_batches(struct vb_outbox *outbox)
{
	if (!vb_outbox_is_empty(outbox))
		outbox->transmit(outbox, outbox->batches,
				 outbox->closed + (open_batch(outbox)->size != 0));
	forget_batches(outbox);
}

/* Afterwards the open batch is empty, and has room to grow to its full size. */
static void close_batch(struct vb_outbox *outbox)
{
	const struct vb_batch_of_packets *batch = open_batch(outbox);

	if (batch->size) {
		uint8_t *end = batch->bytes + batch->size;

		if (outbox->closed + 1 < VB_OUTBOX_BATCHES &&
		    end + VB_BATCH_BYTES <= outbox->buffer + sizeof(outbox->buffer))
			outbox->batches[++outbox->closed] =
				(struct vb_batch_of_packets){ .bytes = end };
		else
			send_batches(outbox);
	}
	outbox->batches[0].bytes = outbox->buffer;
}

static bool can_join(const struct vb_batch_of_packets *batch, const struct vb_route *route,
		     size_t size)
{
	return size <= batch->segment && !(batch->size % batch->segment) &&
	       batch->size + size <= VB_BATCH_BYTES &&
	       batch->size / batch->segment < VB_BATCH_PACKETS &&
	       !memcmp(&batch->route, route, sizeof(*route));
}

uint8_t *vb_outbox_begin(struct vb_outbox *outbox, const struct vb_route *route,
			 const struct vb_packet *packet)
{
	struct vb_batch_of_packets *batch = open_batch(outbox);

	outbox->begun_is_lost =
		packet->service != IBV_QPT_UD && vb_fault_loses_packet(packet->source_qpn);
	outbox->begun = vb_packet_size(packet);
	if (!batch->size || outbox->one_by_one || vb_gid_is_multicast(route->destination) ||
	    !can_join(batch, route, outbox->begun)) {
		close_batch(outbox);
		batch = open_batch(outbox);
		batch->route = *route;
		batch->segment = outbox->begun;
	}
	return vb_packet_build(packet, batch->bytes + batch->size);
}

void vb_outbox_commit(struct vb_outbox *outbox, const void *payload, size_t length)
{
	struct vb_batch_of_packets *batch = open_batch(outbox);
	uint8_t *packet = batch->bytes + batch->size;
	/* An unconnected socket that sets DF sends IPv4 id 0, and segments count up from it. */
	const struct vb_envelope envelope = { &batch->route, VB_ROCE_PORT,
					      (uint16_t)(batch->size / batch->segment),
					      &outbox->memo };

	if (vb_unlikely(outbox->begun_is_lost))
		return;
	if (payload && length)
		vb_icrc_fill_and_seal(&envelope, packet, outbox->begun, payload, length);
	else
		vb_icrc_seal(&envelope, packet, outbox->begun);
	batch->size += outbox->begun;
}

void vb_outbox_add(struct vb_outbox *outbox, const struct vb_route *route,
		   const struct vb_packet *packet)
{
	vb_outbox_begin(outbox, route, packet);
	vb_outbox_commit(outbox, packet->payload, packet->length);
}

void vb_outbox_release_ack(struct vb_outbox *outbox)
{
	if (outbox->has_ack)
		vb_outbox_add(outbox, &outbox->ack_route, &outbox->ack);
	outbox->has_ack = false;
}

void vb_outbox_acknowledge(struct vb_outbox *outbox, const struct vb_route *route,
			   const struct vb_packet *ack)
{
	if (outbox->ack.qpn != ack->qpn || memcmp(&outbox->ack_route, route, sizeof(*route)) != 0)
		vb_outbox_release_ack(outbox);
	outbox->has_ack = true;
	outbox->ack_route = *route;
	outbox->ack = *ack;
}

void vb_outbox_flush(struct vb_outbox *outbox)
{
	vb_outbox_release_ack(outbox);
	send_batches(outbox);
}
