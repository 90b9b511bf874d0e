/* Where injected faults reach the code below the provider's table. src/fault/ fills these in. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

struct vb_requester;
struct vb_send_wqe;

struct vb_fault_hooks {
	/* Before each try at a request: an enum vb_outcome, which is 0 to let it go. */
	unsigned (*screen_request)(const struct vb_requester *requester,
				   const struct vb_send_wqe *wqe);
	/* For each packet of a connected QP. `source_qpn` is 0 for a response. */
	bool (*loses_packet)(uint32_t source_qpn);
};

/* NULL until this process has a rule. */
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

static inline unsigned vb_fault_screen_request(const struct vb_requester *requester,
					       const struct vb_send_wqe *wqe)
{
	return vb_faults_are_on() ? vb_fault_hooks->screen_request(requester, wqe) : 0;
}

static inline bool vb_fault_loses_packet(uint32_t source_qpn)
{
	return vb_faults_are_on() && vb_fault_hooks->loses_packet(source_qpn);
}
