/*
 * The conditions of the paths between nodes. The fabric's records hold those of the topology, and a
 * path that has none is perfect. Fault rules then change them, in each process that has the rules.
 */
#pragma once

#include "fabric/hardware.h"

/* Of one direction. */
struct vb_path_conditions {
	bool is_cut;
	uint32_t off_node; /* an end that has no power, which is why it is cut; or 0 */
	uint64_t cut_at;   /* 0 if it never was whole */
	uint32_t loss_per_million;
	uint64_t latency, jitter;      /* in nanoseconds */
	uint64_t bits_per_second;      /* 0 for no limit */
	struct vb_path_key bottleneck; /* all the traffic that has this one shares that rate */
};

/* What is not known is 0. */
struct vb_path_end {
	uint32_t node;
	vb_pid process;
	const uint8_t *gid;
};

enum vb_path_effect {
	VB_PATH_CUT,
	VB_PATH_HEAL,
	VB_PATH_POWER_OFF,
	VB_PATH_LATENCY,
	VB_PATH_BANDWIDTH
};

/* As the end that a change calls its own sees them. */
enum vb_path_ways {
	VB_BOTH_WAYS,
	VB_WAY_OUT,
	VB_WAY_IN
};

/* Picks out processes. What is 0 or empty stands for any. */
struct vb_process_choice {
	int32_t pid;
	char program[sizeof(((struct vb_identity *)NULL)->program) + 1];
};

/* What one fault rule does to paths. Of two that disagree, the one that is added later wins. */
struct vb_path_change {
	enum vb_path_effect effect;
	uint64_t amount, jitter; /* nanoseconds, or bits per second */
	uint64_t at;

	/* The paths that it covers. In each, 0 stands for any. */
	uint32_t node, peer, rail;
	struct vb_process_choice process; /* on `node` */
	uint8_t peer_gid[16];
	enum vb_path_ways ways;
	bool is_private; /* other processes may not have it, so it covers only the paths of this one
			  */

	void (*on_use)(struct vb_path_change *change); /* may be NULL */
	atomic_bool has_ended;
	struct vb_path_change *_Atomic next;
};

extern struct vb_path_change *_Atomic vb_first_path_change;

/* While this is false, the data path need not ask about any path. */
static inline bool vb_paths_exist(void)
{
	return atomic_load_explicit(&vb_fabric->records[VB_RECORD_PATH].count,
				    memory_order_relaxed) ||
	       atomic_load_explicit(&vb_first_path_change, memory_order_relaxed);
}

/* Replaces a path's record, in one direction. False and errno if there is no room. */
bool vb_path_set(struct vb_path_key path, struct vb_path_conditions conditions);

/* The change must last as long as the process. Callers of these two take turns. */
void vb_path_change_add(struct vb_path_change *change);
void vb_path_change_end(struct vb_path_change *change);

bool vb_process_is_chosen(const struct vb_process_choice *choice, int32_t pid, const char *program);

static inline bool vb_path_takes_time(const struct vb_path_conditions *conditions)
{
	return conditions->latency || conditions->jitter || conditions->bits_per_second;
}

/*
 * Books a path that has a bandwidth for some bytes, behind those that are booked already and no
 * sooner than `start`. Returns when the last will have left. `is_back` is for a READ's answer.
 */
uint64_t vb_path_book(const struct vb_path_conditions *conditions, bool is_back, uint64_t start,
		      uint32_t bytes);

/* When the node lost its power; 0 if it has power. */
uint64_t vb_node_off_since(uint32_t node);

/* Whether it has had it back or not. */
bool vb_node_lost_power_after(uint32_t node, uint64_t time);

/* What the records and the changes that cover a way add up to. */
struct vb_path_conditions vb_path_conditions(struct vb_path_end from, struct vb_path_end to,
					     uint32_t rail);
