/*
 * What a provider may tell the layers, beyond what the public verbs show. All of it is optional:
 * a layer does what it can without, and says nothing of which it is not sure.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

struct vb_device;

/* The pinned host memory that a key and a range name. Addresses are those of its owner. */
struct vb_key_bytes {
	uintptr_t address; /* of the range */
	uintptr_t region_address;
	size_t region_length;
	bool is_ours;	   /* this process registered it */
	bool was_unmapped; /* the provider saw its owner unmap some of the range */
	bool is_readable;  /* by plain loads in this process, if it is still mapped */
};

typedef void vb_key_visitor(const struct vb_key_bytes *bytes, void *argument);

enum vb_device_event {
	VB_DEVICE_PORT_DOWN,
	VB_DEVICE_PORT_UP,
	VB_DEVICE_GID_CHANGE,
	VB_DEVICE_CQ_OVERRUN,
	VB_DEVICE_FATAL,
};

struct vb_insight {
	/*
	 * Every object is made through the table of operations, and freed with
	 * vb_quarantine_free(). So one that a layer does not know to be alive is a mistake.
	 */
	bool shows_every_object;

	/* It applies the rules about requests and packets itself, through base/faults.h. */
	bool injects_request_faults;

	/* It counts each request that is carried out, and records deliveries in base/trace.h. */
	bool tells_of_requests;

	/*
	 * Returns false if there is surely no such key. Calls `visit` if the key covers the range
	 * with pinned host memory, which cannot be deregistered until `visit` returns.
	 */
	bool (*visit_key)(struct ibv_context *context, const struct ibv_sge *range, bool is_rkey,
			  vb_key_visitor *visit, void *argument);

	/*
	 * Makes an event happen, and returns whether it changed anything. `qpn` is the QP whose CQs
	 * overrun, or 0 for all. Contexts get their asynchronous events only with `notify`.
	 */
	bool (*cause_event)(struct vb_device *device, enum vb_device_event event, uint32_t qpn,
			    bool notify);

	/* Whether VB_DEVICE_FATAL has ended this context. */
	bool (*is_dead)(struct ibv_context *context);

	/* Whether the CQ is armed for any completion, and already holds one. It takes no lock. */
	bool (*is_armed_over_completions)(struct ibv_cq *cq);

	/*
	 * Whether all that was posted to the send queue has been carried out. With `may_wait`, a
	 * peer on the wire gets a few milliseconds to answer.
	 */
	bool (*has_carried_out_all)(struct ibv_qp *qp, bool may_wait);
};
