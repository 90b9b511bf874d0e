/* A fault as people write it: KIND[:key=value,...]. docs/faults.md defines the format. */
#pragma once

#include "base/address.h"
#include "base/error.h"
#include "base/random.h"
#include "fabric/paths.h"
#include "fault/calls.h"

/* Rules travel in this variable, with semicolons between them. */
#define VB_FAULTS_VARIABLE "VERBENA_FAULTS"

enum vb_fault_kind {
	VB_FAULT_FAIL,
	VB_FAULT_COMPLETE,
	VB_FAULT_DROP,
	VB_FAULT_DELAY,
	VB_FAULT_REORDER,
	VB_FAULT_CORRUPT,
	/* From here on they are events, which happen at a moment. */
	VB_FAULT_PORT_DOWN,
	VB_FAULT_PORT_UP,
	VB_FAULT_GID_CHANGE,
	VB_FAULT_CQ_OVERRUN,
	VB_FAULT_DEVICE_FATAL,
	VB_FAULT_CLEAR,
	/* From here on they are events that change paths. */
	VB_FAULT_PARTITION,
	VB_FAULT_HEAL,
	VB_FAULT_POWER_OFF,
	VB_FAULT_LATENCY,
	VB_FAULT_BANDWIDTH,
	VB_FAULT_KINDS
};

enum {
	VB_ANY = -1,
	VB_RULE_SIZE = 240
};

struct vb_rule {
	enum vb_fault_kind kind;
	char text[VB_RULE_SIZE]; /* as written, without spaces */

	/* What it applies to. */
	int call;	  /* enum vb_call, or VB_ANY */
	int device;	  /* or VB_ANY */
	uint32_t qpn;	  /* 0 for any */
	uint32_t opcodes; /* a bit for each enum ibv_wr_opcode; 0 for any */
	struct vb_process_choice process;
	/*
	 * Names, or empty for any. The peer may be an address instead, which `peer_gid` then has.
	 */
	char node[sizeof(((struct vb_node_key *)NULL)->name)];
	char peer[sizeof(((struct vb_node_key *)NULL)->name)];
	uint8_t peer_gid[16];
	enum vb_path_ways ways;
	bool strikes_cm; /* the connection manager's messages */

	/* Which of those it strikes. Each is 0 unless given; with none, it strikes them all. */
	uint64_t nth, every;
	double rate;
	uint64_t after; /* nanoseconds */

	int error; /* 0 for the call's usual one */
	enum ibv_wc_status status;
	uint64_t delay, jitter; /* nanoseconds */
	uint64_t bits_per_second;
};

static inline bool vb_rule_changes_paths(const struct vb_rule *rule)
{
	return rule->kind >= VB_FAULT_PARTITION;
}

static inline bool vb_rule_names_peer(const struct vb_rule *rule)
{
	return *rule->peer || !vb_gid_is_wildcard(rule->peer_gid);
}

/* The error says what would be valid. */
bool vb_rule_parse(struct vb_rule *rule, const char *text, struct vb_error *error);

/* Visits the rules in a value of VB_FAULTS_VARIABLE, until one is wrong. */
bool vb_rules_parse(const char *list, void (*visit)(const struct vb_rule *rule),
		    struct vb_error *error);

bool vb_seed_parse(uint64_t *seed, const char *text, struct vb_error *error);
