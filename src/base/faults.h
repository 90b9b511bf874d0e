/* How a device asks what the fault rules have in store. src/fault/ decides; the device acts. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

struct vb_fault; /* a rule, which only src/fault/ looks into */

/* Beside enum ibv_wr_opcode: a message of the connection manager. */
enum {
	VB_FAULT_OPCODE_CM = 31
};

/* A work request, as far as a rule can pick it out. */
struct vb_fault_target {
	int device;
	uint32_t qpn;
	unsigned opcode;	   /* enum ibv_wr_opcode */
	const uint8_t *peer;	   /* its GID; NULL if it has none */
	uint32_t payload;	   /* the bytes that could be corrupted */
	uint32_t loss_per_million; /* of its path */
};

/* What strikes one request. */
struct vb_fault_decision {
	uint64_t delay;		     /* in nanoseconds */
	uint64_t lateness;	     /* by which it leaves the order of those around it */
	struct vb_fault *corruption; /* if not NULL, `flipped_bit` of its payload is flipped */
	uint64_t flipped_bit;
	struct vb_fault *failure;   /* if not NULL, the request fails with `status` */
	unsigned status;	    /* enum ibv_wc_status */
	struct vb_fault *events[4]; /* that it sets off */
	unsigned event_count;
	bool has_set_off_events;
};

struct vb_fault_hooks {
	/* Once for each request or CM message. `decision` starts zeroed. */
	void (*decide)(const struct vb_fault_target *target, struct vb_fault_decision *decision);
	/* Sets off the request's events, the first time. True until they have all happened. */
	bool (*awaits_events)(const struct vb_fault_target *target,
			      struct vb_fault_decision *decision);
	void (*announce_failure)(const struct vb_fault_target *target,
				 const struct vb_fault_decision *decision);
	void (*announce_corruption)(const struct vb_fault_target *target,
				    const struct vb_fault_decision *decision);
	bool (*may_lose_packets)(void);
	/* Once for each packet. `target` is NULL for a response. */
	bool (*loses_packet)(const struct vb_fault_target *target);
};

/* NULL until this process has a rule, or its fabric has paths with conditions. */
extern const struct vb_fault_hooks *_Atomic vb_fault_hooks;

/* Takes up the rules that have been sent to the fabric. May be NULL. */
extern void (*_Atomic vb_fault_catch_up)(void);

/* `make bench` also builds with 0, to measure what faults cost a program that has no rule. */
#ifndef VB_HAS_FAULTS
#define VB_HAS_FAULTS 1
#endif

static inline bool vb_faults_are_on(void)
{
	return VB_HAS_FAULTS &&
	       vb_unlikely(atomic_load_explicit(&vb_fault_hooks, memory_order_relaxed));
}

/* The request that this thread is cutting into packets. Its first ones do not show its opcode. */
struct vb_fault_leaving {
	struct vb_fault_target target;
	bool is_blocked; /* none of its packets gets out */
};

extern VB_THREAD_LOCAL struct vb_fault_leaving vb_fault_leaving;

/* For each packet of a connected QP on the wire. `source_qpn` is 0 for a response. */
static inline bool vb_fault_loses_packet(uint32_t source_qpn)
{
	if (!vb_faults_are_on())
		return false;
	if (!source_qpn || source_qpn != vb_fault_leaving.target.qpn)
		return vb_fault_hooks->loses_packet(NULL);
	return vb_fault_leaving.is_blocked ||
	       vb_fault_hooks->loses_packet(&vb_fault_leaving.target);
}
