/* The rules that this process is under, and whether one strikes. */
#pragma once

#include "base/faults.h"
#include "fault/rule.h"

struct vb_fault {
	struct vb_rule rule;
	size_t index;	       /* in the order given */
	uint64_t seed, stream; /* what the user gave, and this rule's share of it */
	uint64_t starts_at;
	_Atomic uint64_t seen; /* occasions so far */
	atomic_bool announced, ended;
	bool is_from_fabric, is_for_paths; /* see struct vb_notice */
	bool is_for_other_node;
	struct vb_path_change change;

	/* For an event: when it is next to happen, or 0; and where. */
	_Atomic uint64_t due;
	_Atomic int device;
	_Atomic uint32_t qpn;

	struct vb_fault *_Atomic next;
};

/* A call, a request or a packet. */
struct vb_occasion {
	int call;	     /* enum vb_call, or VB_ANY if it is none */
	int device;	     /* VB_ANY if unknown */
	uint32_t qpn;	     /* 0 if none */
	uint32_t opcodes;    /* a bit for each */
	bool is_anyones;     /* a response, which may be another process's */
	const uint8_t *peer; /* its GID; NULL if it has none */
};

/* For `opcodes`. It takes whatever a program has put in a request. */
static inline uint32_t vb_opcode_bit(enum ibv_wr_opcode opcode)
{
	return (unsigned)opcode < 32 ? UINT32_C(1) << opcode : 0;
}

/* In the order given. Rules are only ever added, so readers need no lock. */
extern struct vb_fault *_Atomic vb_first_fault;

#define vb_for_each_fault(fault) \
	for (struct vb_fault *fault = vb_first_fault; fault; fault = fault->next)

/* Reads the environment, the first time. EINVAL, once it has said why, if that is wrong. */
int vb_plan_start(void);

/* Once the process has joined its fabric: takes up new rules, and makes due events happen. */
void vb_plan_catch_up(void);

/* Counts the occasion if the rule applies to it, and returns whether the rule strikes it. */
bool vb_fault_strikes(struct vb_fault *fault, const struct vb_occasion *occasion);

/* Draws whether a path with that loss loses its next packet. */
bool vb_plan_loses(uint32_t loss_per_million);

/* Says what a rule has done, the first time. */
void vb_fault_announce(struct vb_fault *fault, const char *format, ...) VB_PRINTF(2, 3);

/* Whether it is an event that a request sets off, and not the clock. */
bool vb_fault_awaits_request(const struct vb_fault *fault);

/* Has the service thread make the event happen, clear `due` and retry this process's requests. */
void vb_fault_set_off(struct vb_fault *fault, const struct vb_occasion *occasion);
