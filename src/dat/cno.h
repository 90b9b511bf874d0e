/* Consumer notification objects: one wait, or one callback, for several EVDs. */
#pragma once

#include "dat/evd.h"

struct vb_cno {
	struct vb_object object;
	struct vb_list evds;
	struct vb_list triggered; /* EVDs with an event that no wait has told of */
	struct vb_list waiters;
	unsigned sleepers;
	bool watching; /* its EVDs, on behalf of a sleeper or the agent */
	DAT_OS_WAIT_PROXY_AGENT agent;
	DAT_EVD_HANDLE agent_due_for;
};

/* Moves the EVD to `cno`, which may be NULL. */
void vb_cno_attach(struct vb_cno *cno, struct vb_evd *evd);

/* For the worker: calls one agent that is due, without the lock. The IA may be gone afterwards. */
void vb_cno_call_agent(struct vb_ia *ia);
