/*
 * The events of --trace, which any folder may record. They go into a spool that is a ring of
 * chunks. Each thread fills a chunk of its own, so recording takes no lock and no system call.
 */
#pragma once

#include "base/clock.h"
#include "base/own_node.h"
#include "base/spool.h"

enum vb_trace_kind {
	/* Of a QP. */
	VB_TRACE_POST,
	VB_TRACE_POST_RECEIVE,
	VB_TRACE_REFUSED, /* the last `count` posts were not accepted, for errno `status` */
	VB_TRACE_RECEIVES_REFUSED, /* the same for receives */
	VB_TRACE_COMPLETION,	   /* as it is polled */
	VB_TRACE_CREATE_QP,	   /* `code` is its type */
	VB_TRACE_STATE,
	VB_TRACE_DESTROY_QP,
	/* Of a QP, and only from a provider that tells of its requests. */
	VB_TRACE_FINISHED, /* a request has been carried out, or has failed */
	VB_TRACE_ARRIVAL,  /* a message has filled a receive */
	VB_TRACE_WAIT,
	/* Of a thread. */
	VB_TRACE_REGISTER,
	VB_TRACE_DEREGISTER,
	VB_TRACE_CQ_EVENT,
	/* These have text. */
	VB_TRACE_ASYNC_EVENT,
	VB_TRACE_CM_EVENT,
	VB_TRACE_FAULT,
	VB_TRACE_FINDING,
	VB_TRACE_KINDS
};

enum vb_trace_flags {
	VB_TRACE_BY_WIRE = 1,
	VB_TRACE_LOST = 2,	 /* it was not carried out, whatever its status */
	VB_TRACE_NO_RECEIVE = 4, /* what a request waits for, if not for an answer */
};

struct vb_trace_event {
	VB_OWN_LINE uint64_t time; /* CLOCK_MONOTONIC */
	uint8_t kind;
	uint8_t device; /* its place in the list of devices */
	uint8_t code;	/* an opcode, a type or a state */
	uint8_t status;
	uint32_t qpn;  /* 0 if it is of no QP */
	int32_t owner; /* the QP's process, if that may not be the one that records */
	uint32_t flags;
	uint64_t wr_id;
	uint64_t length; /* of a message, a region, or the text in the places after this one */
	uint64_t address;
	uint32_t key;
	uint32_t peer;
	uint32_t psn;	/* of a message's last packet */
	uint32_t count; /* for a finished request, those that are queued behind it */
};

enum {
	VB_TRACE_CHUNK_EVENTS = 62,
	VB_TRACE_LONGEST_TEXT = 511,
	VB_TRACE_ANY_DEVICE = UINT8_MAX, /* the QP is known by its number alone */
};

struct vb_trace_chunk {
	_Atomic uint64_t ticket; /* from 1, in the order of taking; 0 while it changes hands */
	uint64_t taken_at;
	_Atomic uint32_t used;
	int32_t pid, tid;
	char program[36];
	char node[VB_NODE_NAME_SIZE]; /* empty unless the process is on a named node */
	struct vb_trace_event events[VB_TRACE_CHUNK_EVENTS];
};

static inline struct vb_trace_chunk *vb_trace_chunk_at(struct vb_spool *spool, uint64_t ticket)
{
	return (struct vb_trace_chunk *)((char *)spool + VB_SPOOL_HEADER_SIZE) +
	       (ticket - 1) % spool->capacity;
}

/*
 * A thread gives its chunk up once this many more have been taken. So no chunk that the ring
 * overwrites has an event from after the time when the one this far ahead of it was taken.
 */
static inline uint64_t vb_trace_chunk_life(const struct vb_spool *spool)
{
	return spool->capacity / 8;
}

static inline uint32_t vb_trace_text_places(uint64_t length)
{
	return (uint32_t)(length / sizeof(struct vb_trace_event)) + 1;
}

/* NULL unless this process is traced. */
extern struct vb_spool *vb_trace_spool;

/* Whether --trace or --stats wants to hear of each request. */
extern atomic_bool vb_requests_are_watched;

static inline bool vb_watches_requests(void)
{
	return vb_unlikely(atomic_load_explicit(&vb_requests_are_watched, memory_order_relaxed));
}

/* Gives the event the present time, unless it has one. Does nothing without --trace. */
void vb_trace(const struct vb_trace_event *event);

void vb_trace_text(enum vb_trace_kind kind, const char *format, ...) VB_PRINTF(2, 3);
