/* Cuts a raw packet QP's request into Ethernet frames. */
#include "transport/segmentation.h"

#include <netinet/ip.h>
#include <netinet/tcp.h>

enum {
	TCP_CWR = 0x80
};

/* Appends `length` bytes of the request's data, starting `offset` bytes into it. */
static enum vb_outcome gather(struct vb_frame *frame, const struct vb_span *data, uint32_t offset,
			      uint32_t length)
{
	const struct vb_span end = { .bytes = (char *)frame->bytes + frame->length,
				     .length = length };

	frame->length += length;
	return vb_copy_outcome(vb_spans_copy_part(&end, 0, data, offset, length),
			       VB_LOCAL_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
}

static enum vb_outcome build_whole(struct vb_frame *frame,
				   const struct vb_transmission *transmission)
{
	if (transmission->length < VB_ETHERNET_HEADER || transmission->length > VB_LONGEST_FRAME)
		return VB_BAD_FRAME_LENGTH;
	frame->length = 0;

	enum vb_outcome outcome = gather(frame, transmission->data, 0, transmission->length);

	if (!outcome)
		vb_frame_parse(frame);
	return outcome;
}

/* Turns the request's headers into those of one segment. */
static void renumber(struct vb_frame *frame, const struct vb_transmission *transmission,
		     uint32_t index)
{
	uint8_t *id = frame->bytes + frame->network + offsetof(struct iphdr, id);
	uint8_t *sequence = frame->bytes + frame->transport + offsetof(struct tcphdr, th_seq);
	uint8_t *flags = frame->bytes + frame->transport + offsetof(struct tcphdr, th_flags);

	vb_frame_set_ip_length(frame);
	if (frame->fields.layers & VB_LAYER_IPV4)
		vb_store_be16(id, vb_load_be16(id) + index);
	vb_store_be32(sequence, vb_load_be32(sequence) + index * transmission->mss);
	if (index > 0)
		*flags &= ~TCP_CWR;
	if (index + 1 < vb_frame_count(transmission))
		*flags &= ~(TH_FIN | TH_PUSH);
}

static enum vb_outcome build_segment(struct vb_frame *frame,
				     const struct vb_transmission *transmission, uint32_t index)
{
	uint32_t offset = index * transmission->mss;
	uint32_t length = VB_MIN(transmission->mss, transmission->length - offset);

	if (transmission->length > VB_MAX_TSO)
		return VB_MESSAGE_TOO_LONG;
	/* No segment is longer than the first, so a request is sent whole or not at all. */
	if (transmission->header_size + length > VB_LONGEST_FRAME)
		return VB_BAD_FRAME_LENGTH;
	frame->length = transmission->header_size;
	memcpy(frame->bytes, transmission->header, frame->length);
	vb_frame_parse(frame);
	if (!(frame->fields.layers & VB_LAYER_TCP) || frame->payload != frame->length)
		return VB_BAD_TSO_HEADER;

	enum vb_outcome outcome = gather(frame, transmission->data, offset, length);

	if (!outcome)
		renumber(frame, transmission, index);
	return outcome;
}

enum vb_outcome vb_frame_build(struct vb_frame *frame, const struct vb_transmission *transmission,
			       uint32_t index)
{
	enum vb_outcome outcome = transmission->header ? build_segment(frame, transmission, index)
						       : build_whole(frame, transmission);

	if (outcome)
		return outcome;
	if (transmission->header || transmission->fills_checksums)
		vb_frame_fill_checksums(frame);
	vb_frame_pad(frame);
	return VB_DONE;
}
