/* Cutting a request into packets. */
#pragma once

#include "link/roce/protocol.h"

/* A request whose local checks have passed. The guard holds its keys. */
struct vb_emission {
	struct vb_outbox *outbox;
	struct vb_route route;
	struct vb_packet packet; /* what all its packets share */
	struct vb_request request;
	struct vb_spans data;
	uint32_t mtu;
	uint64_t *lateness; /* see vb_schedule_lateness() */
};

enum vb_outcome vb_emission_prepare(struct vb_emission *emission, struct vb_requester *requester,
				    struct vb_guard *guard, const struct vb_send_wqe *wqe,
				    struct vb_outbox *outbox);

/* Sends the packet with this index in the message; for a READ, asks for `count` from there on. */
enum vb_outcome vb_emit(struct vb_emission *emission, uint32_t index, uint32_t count, uint32_t psn,
			bool ack_request);
