/*
 * A byte stream over one RC queue pair; docs/rsockets.md describes the protocol. Nothing here
 * blocks or locks.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	VB_RS_MIN_DEPTH = 8,
	VB_RS_MAX_DEPTH = 1023, /* what one message can return in credits */
	VB_RS_MAX_MAPPINGS = 1024,
};

struct vb_rs_sizes {
	int send_buffer, receive_buffer, send_depth, receive_depth, max_inline;
};

/* The private data of the request and of the reply. Big-endian. */
struct vb_rs_hello {
	uint32_t magic, credits;
	uint64_t address;
	uint32_t key, length;
};

/* A buffer that riowrite() may reach. A length of 0 is none. Big-endian on the wire. */
struct vb_rs_mapping {
	uint64_t offset, address, length;
	uint32_t key, reserved;
};

/* The counters only grow; their remainders are places in the ring. */
struct vb_rs_ring {
	uint64_t address, size, filled, freed;
};

struct vb_rs_stream {
	struct rdma_cm_id *id;
	struct vb_rs_sizes sizes;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *exposed, *private;
	struct vb_rs_mapping *inboxes; /* one for each receive */

	struct vb_rs_ring in, out, remote;
	uint32_t remote_key;
	uint64_t freed_reported;
	int in_flight, credits, credits_owed;

	struct vb_rs_mapping *remote_mappings;
	uint32_t remote_mapping_count;

	bool armed, heard_peer, sent_end, received_end;
	bool broken;	/* the queue pair carries nothing more */
	bool lost_data; /* and something that the user sent did not arrive */
};

/* Gives `id` a queue pair. On failure, as on success, vb_rs_stream_close() cleans up. */
int vb_rs_stream_open(struct vb_rs_stream *stream, struct rdma_cm_id *id,
		      const struct vb_rs_sizes *sizes);
void vb_rs_stream_close(struct vb_rs_stream *stream);

struct vb_rs_hello vb_rs_stream_hello(const struct vb_rs_stream *stream);
/* False if the peer does not speak this protocol. */
bool vb_rs_stream_read_hello(struct vb_rs_stream *stream, const struct rdma_conn_param *peer);

/* Handles completions and acknowledges. True if there were any. */
bool vb_rs_stream_poll(struct vb_rs_stream *stream);
/* Makes the next completion signal the channel. True if it took an event from the channel. */
bool vb_rs_stream_arm(struct vb_rs_stream *stream);

/* Each returns how many bytes it took, which is 0 if it has to wait. */
size_t vb_rs_stream_send(struct vb_rs_stream *stream, const void *data, size_t length);
size_t vb_rs_stream_place(struct vb_rs_stream *stream, const void *data, size_t length,
			  uint64_t address, uint32_t key);

bool vb_rs_stream_can_send(const struct vb_rs_stream *stream);
bool vb_rs_stream_can_place(const struct vb_rs_stream *stream);
/* False if it has to wait. */
bool vb_rs_stream_announce(struct vb_rs_stream *stream, uint32_t slot,
			   const struct vb_rs_mapping *mapping);
void vb_rs_stream_end(struct vb_rs_stream *stream);

/* Copies unread bytes, from `skip` bytes on, and leaves them unread. */
size_t vb_rs_stream_peek(const struct vb_rs_stream *stream, size_t skip, void *data, size_t length);
void vb_rs_stream_consume(struct vb_rs_stream *stream, size_t length);

static inline size_t vb_rs_stream_unread(const struct vb_rs_stream *stream)
{
	return stream->in.filled - stream->in.freed;
}
