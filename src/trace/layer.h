/*
 * --trace and --stats: a layer that records what the public verbs show. What becomes of a request
 * afterwards only the provider can tell. Over one that does not, requests count as they are posted.
 */
#pragma once

#include "base/layer.h"
#include "base/trace.h"

vb_layer_attach vb_trace_attach;

static inline const struct vb_ops *vb_trace_below(struct ibv_context *context)
{
	return vb_below(context, VB_LAYER_TRACE);
}

static inline struct vb_trace_event vb_trace_event_of(enum vb_trace_kind kind,
						      struct ibv_context *context, uint32_t qpn)
{
	return (struct vb_trace_event){ .kind = kind,
					.device = (uint8_t)vb_context_device_number(context),
					.qpn = qpn };
}
