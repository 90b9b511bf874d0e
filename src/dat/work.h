/* What the provider remembers of posted work. A work request's id is the address of its record. */
#pragma once

#include "dat/ia.h"

enum vb_operation {
	VB_SEND,
	VB_WRITE,
	VB_READ,
	VB_BIND,
	VB_WRITE_IMMEDIATE,
	VB_FETCH_ADD,
	VB_COMPARE_SWAP,
	VB_SEND_DATAGRAM,
	VB_FLUSH, /* ours: it completes once all that went before it has */
	/* A receive is posted as the first of these, and completes as any. */
	VB_RECEIVE,
	VB_RECEIVE_DATAGRAM,
	VB_RECEIVE_WRITE,
	VB_RECEIVE_IMMEDIATE,
};

struct vb_work {
	enum vb_operation operation;
	bool suppressed;
	uint32_t length;
	DAT_DTO_COOKIE cookie;
	struct vb_ep *ep; /* NULL on an SRQ */
	union {
		struct {
			uint64_t sequence;
			DAT_RMR_HANDLE rmr;
			struct vb_ah *ah;
		};
		struct {
			struct vb_receives *pool;
			struct vb_work *next_free, *next_made;
		};
	};
};

/* A send queue's records. They complete in order, some without a completion of their own. */
struct vb_requests {
	struct vb_work *ring;
	uint32_t mask;
	uint64_t posted, completed;
};

/* A receive queue's records, made as they are needed. An SRQ's complete in any order. */
struct vb_receives {
	struct vb_work *free, *made;
	DAT_COUNT posted;
};
