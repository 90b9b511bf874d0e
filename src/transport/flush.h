/*
 * The FLUSH operation. It has no payload, so it takes one PSN. The length of its range travels as
 * a request's `operand`, and its type and level as `swap`, laid out as in a packet's FETH.
 */
#pragma once

#include "base/newer_verbs.h"
#include "transport/request.h"

enum {
	VB_FLUSH_LEVEL_SHIFT = 4,
	VB_FLUSH_ACCESS_SHIFT = 8
};

static inline uint32_t vb_flush_terms(uint8_t type, uint8_t level)
{
	return (uint32_t)level << VB_FLUSH_LEVEL_SHIFT | type;
}

/* The rights that a request to memory needs of the responder's QP and of its rkey. */
static inline unsigned vb_request_access(const struct vb_request *request)
{
	unsigned types = request->swap % (1 << VB_FLUSH_LEVEL_SHIFT);

	return request->operation->action == VB_ACTION_FLUSH && types
		       ? types << VB_FLUSH_ACCESS_SHIFT
		       : request->operation->remote_access;
}

/* What a FLUSH names. For a whole region that is an empty range at its start. */
struct ibv_sge vb_flush_range(const struct vb_destination *destination,
			      const struct vb_request *request);

enum vb_outcome vb_flush_execute(const struct vb_destination *destination,
				 const struct vb_request *request);
