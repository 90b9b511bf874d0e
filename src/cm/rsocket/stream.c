/* Carries a byte stream as RDMA WRITEs into the peer's ring, with credits for its receives. */
#include "cm/rsocket/stream.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/compiler.h"

/* Immediate data holds, from the top, a kind, returned credits and a value. */
enum kind {
	DATA,	 /* this many bytes follow the last ones in the ring */
	FREED,	 /* this many bytes were read */
	MAPPING, /* the payload replaces this slot */
	END,
};

enum {
	KIND_SHIFT = 30,
	CREDITS_SHIFT = 20,
	MAX_VALUE = (1 << CREDITS_SHIFT) - 1,
	MAGIC = 0x56525331, /* "VRS1"; rdma-core wants 1 in the first byte, and so refuses us */
	MAX_CHUNK = 64 * 1024,
	/* Send queue entries that data leaves free, so that it cannot hold up FREED. */
	FREED_ENTRIES = 4,
	/* END has an entry of its own in both queues, and needs no credit. */
	END_ENTRIES = 1,
};

/* A receive's id is this and its inbox. A send's id is what it holds of the outgoing ring. */
#define RECEIVE_ID (UINT64_C(1) << 63)

static size_t ring_room(const struct vb_rs_ring *ring)
{
	return ring->size - (ring->filled - ring->freed);
}

static size_t ring_room_in_one_piece(const struct vb_rs_ring *ring)
{
	return VB_MIN(ring_room(ring), ring->size - ring->filled % ring->size);
}

static uint64_t ring_end(const struct vb_rs_ring *ring)
{
	return ring->address + ring->filled % ring->size;
}

static struct ibv_mr *create_region(struct ibv_pd *pd, size_t length, int access)
{
	void *memory =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return NULL;

	struct ibv_mr *mr = ibv_reg_mr(pd, memory, length, access);
	if (!mr)
		munmap(memory, length);
	return mr;
}

static void destroy_region(struct ibv_mr *mr)
{
	if (!mr)
		return;

	void *memory = mr->addr;
	size_t length = mr->length;

	ibv_dereg_mr(mr);
	munmap(memory, length);
}

static int post_receive(struct vb_rs_stream *stream, uint32_t inbox)
{
	struct ibv_sge sge = { (uintptr_t)&stream->inboxes[inbox], sizeof(*stream->inboxes),
			       stream->private->lkey };
	struct ibv_recv_wr wr = { .wr_id = RECEIVE_ID | inbox, .sg_list = &sge, .num_sge = 1 },
			   *bad;

	return ibv_post_recv(stream->id->qp, &wr, &bad);
}

static int create_queues(struct vb_rs_stream *stream, int sends, int receives)
{
	stream->channel = ibv_create_comp_channel(stream->id->verbs);
	if (!stream->channel || fcntl(stream->channel->fd, F_SETFL, O_NONBLOCK))
		return errno;
	stream->cq = ibv_create_cq(stream->id->verbs, sends + receives, NULL, stream->channel, 0);
	if (!stream->cq)
		return errno;

	struct ibv_qp_init_attr attr = {
		.send_cq = stream->cq,
		.recv_cq = stream->cq,
		.cap = { .max_send_wr = sends,
			 .max_recv_wr = receives,
			 .max_send_sge = 1,
			 .max_recv_sge = 1,
			 .max_inline_data = stream->sizes.max_inline },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
	return rdma_create_qp(stream->id, NULL, &attr) ? errno : 0;
}

int vb_rs_stream_open(struct vb_rs_stream *stream, struct rdma_cm_id *id,
		      const struct vb_rs_sizes *sizes)
{
	int receives = sizes->receive_depth + END_ENTRIES;

	stream->id = id;
	stream->sizes = *sizes;
	int error =
		create_queues(stream, sizes->send_depth + FREED_ENTRIES + END_ENTRIES, receives);
	if (error)
		return error;

	size_t inbox_bytes = receives * sizeof(*stream->inboxes);
	stream->private =
		create_region(id->qp->pd, inbox_bytes + sizes->send_buffer, IBV_ACCESS_LOCAL_WRITE);
	if (!stream->private)
		return errno;
	stream->exposed = create_region(id->qp->pd, sizes->receive_buffer,
					IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	if (!stream->exposed)
		return errno;

	stream->inboxes = stream->private->addr;
	stream->out.address = (uintptr_t)stream->private->addr + inbox_bytes;
	stream->out.size = sizes->send_buffer;
	stream->in.address = (uintptr_t)stream->exposed->addr;
	stream->in.size = sizes->receive_buffer;
	for (int inbox = 0; inbox < receives && !error; inbox++)
		error = post_receive(stream, inbox);
	return error;
}

void vb_rs_stream_close(struct vb_rs_stream *stream)
{
	if (stream->id && stream->id->qp)
		rdma_destroy_qp(stream->id);
	destroy_region(stream->exposed);
	destroy_region(stream->private);
	if (stream->cq)
		ibv_destroy_cq(stream->cq);
	if (stream->channel)
		ibv_destroy_comp_channel(stream->channel);
	free(stream->remote_mappings);
	*stream = (struct vb_rs_stream){ 0 };
}

struct vb_rs_hello vb_rs_stream_hello(const struct vb_rs_stream *stream)
{
	return (struct vb_rs_hello){
		.magic = htobe32(MAGIC),
		.credits = htobe32(stream->sizes.receive_depth),
		.address = htobe64(stream->in.address),
		.key = htobe32(stream->exposed->rkey),
		.length = htobe32(stream->in.size),
	};
}

bool vb_rs_stream_read_hello(struct vb_rs_stream *stream, const struct rdma_conn_param *peer)
{
	struct vb_rs_hello hello;

	if (!peer->private_data || peer->private_data_len < sizeof(hello))
		return false;
	memcpy(&hello, peer->private_data, sizeof(hello));

	uint32_t credits = be32toh(hello.credits);
	if (be32toh(hello.magic) != MAGIC || !hello.length || credits < VB_RS_MIN_DEPTH ||
	    credits > VB_RS_MAX_DEPTH)
		return false;
	stream->credits = (int)credits;
	stream->remote.address = be64toh(hello.address);
	stream->remote.size = be32toh(hello.length);
	stream->remote_key = be32toh(hello.key);
	return true;
}

/* Posts `wr` with a copy of the data, for which the outgoing ring must have room in one piece. */
static void post(struct vb_rs_stream *stream, struct ibv_send_wr *wr, const void *data,
		 size_t length)
{
	struct ibv_sge sge = { ring_end(&stream->out), length, stream->private->lkey };
	struct ibv_send_wr request = *wr, *bad;

	if (length) {
		memcpy((void *)(uintptr_t)sge.addr, data, length);
		request.sg_list = &sge;
		request.num_sge = 1;
		if (length <= (size_t)stream->sizes.max_inline)
			request.send_flags = IBV_SEND_INLINE;
	}
	request.wr_id += length;
	stream->out.filled += length;
	stream->in_flight++;
	if (ibv_post_send(stream->id->qp, &request, &bad))
		stream->broken = stream->lost_data = true;
}

/* A write to the end of the peer's ring. It spends a credit, and returns those that we owe. */
static struct ibv_send_wr message(struct vb_rs_stream *stream, enum kind kind, uint32_t value)
{
	uint32_t credits = stream->credits_owed;

	stream->credits_owed = 0;
	stream->credits -= kind != END;
	return (struct ibv_send_wr){
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.imm_data =
			htobe32((uint32_t)kind << KIND_SHIFT | credits << CREDITS_SHIFT | value),
		.wr.rdma = { ring_end(&stream->remote), stream->remote_key },
	};
}

/*
 * The last credit goes only to a message that returns some, or both sides could be left with none.
 */
static bool has_credit(const struct vb_rs_stream *stream)
{
	return stream->credits > (stream->credits_owed ? 0 : 1);
}

static void acknowledge(struct vb_rs_stream *stream)
{
	while (!stream->broken && has_credit(stream) &&
	       stream->in_flight < stream->sizes.send_depth + FREED_ENTRIES) {
		uint64_t freed = stream->in.freed - stream->freed_reported;

		if (freed < stream->in.size / 4 &&
		    stream->credits_owed < stream->sizes.receive_depth / 2)
			return;
		freed = VB_MIN(freed, MAX_VALUE);
		stream->freed_reported += freed;

		struct ibv_send_wr wr = message(stream, FREED, freed);
		post(stream, &wr, NULL, 0);
	}
}

static struct vb_rs_mapping swap_mapping(const struct vb_rs_mapping *mapping)
{
	return (struct vb_rs_mapping){ .offset = htobe64(mapping->offset),
				       .address = htobe64(mapping->address),
				       .length = htobe64(mapping->length),
				       .key = htobe32(mapping->key) };
}

static bool learn_mapping(struct vb_rs_stream *stream, uint32_t slot,
			  const struct vb_rs_mapping *wire)
{
	if (slot >= VB_RS_MAX_MAPPINGS)
		return false;
	if (!stream->remote_mappings)
		stream->remote_mappings = calloc(VB_RS_MAX_MAPPINGS, sizeof(*wire));
	if (!stream->remote_mappings)
		return false;
	stream->remote_mappings[slot] = swap_mapping(wire);
	stream->remote_mapping_count = VB_MAX(stream->remote_mapping_count, slot + 1);
	return true;
}

/* False if the message breaks the protocol. */
static bool receive(struct vb_rs_stream *stream, const struct ibv_wc *wc)
{
	uint32_t word = be32toh(wc->imm_data), value = word & MAX_VALUE,
		 inbox = (uint32_t)wc->wr_id;

	stream->heard_peer = true;
	stream->credits += (int)(word >> CREDITS_SHIFT & VB_RS_MAX_DEPTH);
	if (!(wc->wc_flags & IBV_WC_WITH_IMM) || stream->credits > VB_RS_MAX_DEPTH)
		return false;
	switch ((enum kind)(word >> KIND_SHIFT)) {
	case DATA:
		if (value > ring_room(&stream->in))
			return false;
		stream->in.filled += value;
		break;
	case FREED:
		if (value > stream->remote.filled - stream->remote.freed)
			return false;
		stream->remote.freed += value;
		break;
	case MAPPING:
		if (!learn_mapping(stream, value, &stream->inboxes[inbox]))
			return false;
		break;
	case END:
		stream->received_end = true;
		return true;
	}
	stream->credits_owed++;
	return post_receive(stream, inbox) == 0;
}

static void complete(struct vb_rs_stream *stream, const struct ibv_wc *wc)
{
	bool failed = wc->status != IBV_WC_SUCCESS;

	stream->broken |= failed;
	if (!(wc->wr_id & RECEIVE_ID)) {
		stream->in_flight--;
		stream->out.freed += wc->wr_id;
		stream->lost_data |= failed && wc->wr_id;
	} else if (!failed && !receive(stream, wc)) {
		stream->broken = stream->lost_data = true;
	}
}

bool vb_rs_stream_poll(struct vb_rs_stream *stream)
{
	struct ibv_wc wcs[16];
	bool any = false;
	int count;

	do {
		count = ibv_poll_cq(stream->cq, VB_COUNT(wcs), wcs);
		for (int i = 0; i < count; i++)
			complete(stream, &wcs[i]);
		any |= count != 0;
	} while (count == VB_COUNT(wcs));
	if (count < 0)
		stream->broken = stream->lost_data = true;
	acknowledge(stream);
	return any;
}

bool vb_rs_stream_arm(struct vb_rs_stream *stream)
{
	struct ibv_cq *cq;
	void *context;
	bool fired = stream->armed && ibv_get_cq_event(stream->channel, &cq, &context) == 0;

	if (fired)
		ibv_ack_cq_events(cq, 1);
	if (fired || !stream->armed)
		stream->armed = ibv_req_notify_cq(stream->cq, 0) == 0;
	return fired;
}

bool vb_rs_stream_can_place(const struct vb_rs_stream *stream)
{
	return stream->in_flight < stream->sizes.send_depth && ring_room(&stream->out);
}

bool vb_rs_stream_can_send(const struct vb_rs_stream *stream)
{
	return vb_rs_stream_can_place(stream) && has_credit(stream) && ring_room(&stream->remote);
}

static size_t chunk(const struct vb_rs_stream *stream, size_t length)
{
	size_t room = ring_room_in_one_piece(&stream->out);

	return VB_MIN(VB_MIN(length, MAX_CHUNK), room);
}

size_t vb_rs_stream_send(struct vb_rs_stream *stream, const void *data, size_t length)
{
	if (!vb_rs_stream_can_send(stream))
		return 0;

	size_t room = ring_room_in_one_piece(&stream->remote);
	length = chunk(stream, VB_MIN(length, room));

	struct ibv_send_wr wr = message(stream, DATA, length);
	post(stream, &wr, data, length);
	stream->remote.filled += length;
	return length;
}

size_t vb_rs_stream_place(struct vb_rs_stream *stream, const void *data, size_t length,
			  uint64_t address, uint32_t key)
{
	if (!vb_rs_stream_can_place(stream))
		return 0;

	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { address, key } };
	length = chunk(stream, length);
	post(stream, &wr, data, length);
	return length;
}

bool vb_rs_stream_announce(struct vb_rs_stream *stream, uint32_t slot,
			   const struct vb_rs_mapping *mapping)
{
	struct vb_rs_mapping wire = swap_mapping(mapping);

	if (!vb_rs_stream_can_place(stream) || !has_credit(stream) ||
	    ring_room(&stream->out) < 2 * sizeof(wire))
		return false;

	struct ibv_send_wr wr = message(stream, MAPPING, slot);
	size_t piece = ring_room_in_one_piece(&stream->out);

	wr.opcode = IBV_WR_SEND_WITH_IMM;
	wr.wr_id = piece < sizeof(wire) ? piece : 0; /* skips a last piece that is too short */
	stream->out.filled += wr.wr_id;
	post(stream, &wr, &wire, sizeof(wire));
	return true;
}

void vb_rs_stream_end(struct vb_rs_stream *stream)
{
	struct ibv_send_wr wr = message(stream, END, 0);

	post(stream, &wr, NULL, 0);
	stream->sent_end = true;
}

size_t vb_rs_stream_peek(const struct vb_rs_stream *stream, size_t skip, void *data, size_t length)
{
	length = VB_MIN(length, vb_rs_stream_unread(stream) - skip);
	if (!length)
		return 0;

	const char *ring = stream->exposed->addr;
	size_t start = (stream->in.freed + skip) % stream->in.size;
	size_t first = VB_MIN(length, stream->in.size - start);

	memcpy(data, ring + start, first);
	memcpy((char *)data + first, ring, length - first);
	return length;
}

void vb_rs_stream_consume(struct vb_rs_stream *stream, size_t length)
{
	stream->in.freed += length;
	acknowledge(stream);
}
