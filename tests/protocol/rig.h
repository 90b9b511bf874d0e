/* Driving the protocol's core by hand, in a program that has the library linked into it. */
#pragma once

#include "link/roce/protocol.h"
#include "support/harness.h"

/* Call before opening a device: connected QPs then have the wire's state. */
void choose_wire(void);

/* From the port's address to itself. */
struct vb_route own_route(struct ibv_context *context);

struct vb_qp_record *record_of(const struct endpoint *endpoint);

/* Queues a request with one SGE, and leaves the sending to run_requester(). False if full. */
bool queue_request(struct endpoint *endpoint, struct request request);

/* As vb_roce_run(), and flushes the outbox. Returns when to call again, or VB_NEVER. */
uint64_t run_requester(struct endpoint *endpoint, struct vb_outbox *outbox, uint64_t now);

/* As vb_roce_receive(). Responses stay in the outbox. */
bool receive_packet(struct vb_outbox *outbox, const struct vb_route *route, const uint8_t *bytes,
		    size_t size);
