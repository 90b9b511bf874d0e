/* Setting the conditions of paths, and combining those that cover one way. */
#include "fabric/paths.h"

#include <strings.h>

#include "base/address.h"
#include "base/clock.h"
#include "fabric/cluster.h"
#include "fabric/process.h"

struct vb_path_change *_Atomic vb_first_path_change;

bool vb_path_set(struct vb_path_key path, struct vb_path_conditions conditions)
{
	uint32_t id = vb_hardware_obtain(VB_RECORD_PATH, &path);
	struct vb_path_record *record = &vb_fabric->paths[id];

	if (!id)
		return false;
	record->latency = conditions.latency;
	record->bits_per_second = conditions.bits_per_second;
	record->loss_per_million = conditions.loss_per_million;
	record->is_cut = conditions.is_cut;
	/* Senders that have cached their look-ups must ask again. */
	vb_fabric_note_change();
	return true;
}

void vb_path_change_add(struct vb_path_change *change)
{
	static struct vb_path_change *_Atomic *end = &vb_first_path_change;

	*end = change;
	end = &change->next;
	if (vb_fabric)
		vb_fabric_note_change();
}

void vb_path_change_end(struct vb_path_change *change)
{
	change->has_ended = true;
	if (vb_fabric)
		vb_fabric_note_change();
}

static bool names_process(const struct vb_process_choice *choice)
{
	return choice->pid || *choice->program;
}

bool vb_process_is_chosen(const struct vb_process_choice *choice, int32_t pid, const char *program)
{
	return (!choice->pid || choice->pid == pid) &&
	       (!*choice->program ||
		!strncasecmp(choice->program, program, sizeof(choice->program) - 1));
}

static bool is_chosen(const struct vb_process_choice *choice, vb_pid id)
{
	const struct vb_process *process = vb_process_get(id);

	return !names_process(choice) ||
	       (id && vb_process_id(process) == id &&
		vb_process_is_chosen(choice, process->identity.pid, process->identity.program));
}

static bool covers(uint32_t named, uint32_t number)
{
	return !named || named == number;
}

static bool joins(const struct vb_path_change *change, struct vb_path_end own,
		  struct vb_path_end peer)
{
	return covers(change->node, own.node) && covers(change->peer, peer.node) &&
	       is_chosen(&change->process, own.process) &&
	       (vb_gid_is_wildcard(change->peer_gid) ||
		(peer.gid && !memcmp(change->peer_gid, peer.gid, sizeof(change->peer_gid))));
}

uint64_t vb_node_off_since(uint32_t node)
{
	uint64_t since = 0;

	for (struct vb_path_change *change = vb_first_path_change; change; change = change->next) {
		if (change->has_ended || !node || !covers(change->node, node))
			continue;
		if (change->effect == VB_PATH_POWER_OFF && !since)
			since = change->at;
		/* Only a heal of all the node's paths gives it power again. */
		if (change->effect == VB_PATH_HEAL && !change->peer && !change->rail &&
		    !change->ways && !names_process(&change->process))
			since = 0;
	}
	return since;
}

bool vb_node_lost_power_after(uint32_t node, uint64_t time)
{
	for (struct vb_path_change *change = vb_first_path_change; change; change = change->next) {
		if (change->effect == VB_PATH_POWER_OFF && change->node == node &&
		    change->at >= time)
			return true;
	}
	return false;
}

/* Outside a cluster all processes are on one node, so each has a link to itself. */
static _Atomic uint64_t *clock_of(const struct vb_path_key *bottleneck, bool is_back)
{
	static _Atomic uint64_t own[VB_MAX_DEVICES + 1][2];

	return &own[bottleneck->rail][is_back];
}

uint64_t vb_path_book(const struct vb_path_conditions *conditions, bool is_back, uint64_t start,
		      uint32_t bytes)
{
	_Atomic uint64_t *clock = clock_of(&conditions->bottleneck, is_back);
	uint64_t duration =
		(uint64_t)(8.0 * bytes * VB_SECOND / (double)conditions->bits_per_second);
	uint64_t free_at = atomic_load(clock), end;

	do
		end = VB_MAX(free_at, start) + duration;
	while (!atomic_compare_exchange_weak(clock, &free_at, end));
	return end;
}

/* A limit that names one node is that of its port. One that names none is each sender's. */
static void limit_rate(struct vb_path_conditions *conditions, uint64_t rate,
		       struct vb_path_key path, bool names_from, bool names_to)
{
	conditions->bits_per_second = rate;
	conditions->bottleneck = (struct vb_path_key){
		.from_node = names_from || !names_to ? path.from_node : 0,
		.to_node = names_to ? path.to_node : 0,
		.rail = path.rail,
	};
}

static void add_records(struct vb_path_conditions *sum, struct vb_path_key path)
{
	/* Each bit of `named` chooses between one member's value and "any". */
	for (unsigned named = 0; named < 8; named++) {
		const struct vb_path_key key = { .from_node = named & 1 ? path.from_node : 0,
						 .rail = named & 2 ? path.rail : 0,
						 .to_node = named & 4 ? path.to_node : 0 };

		if (((named & 1) && !key.from_node) || ((named & 4) && !key.to_node))
			continue;

		uint32_t id = vb_hardware_find(VB_RECORD_PATH, &key);

		if (!id)
			continue;

		const struct vb_path_record *record = &vb_fabric->paths[id];
		uint64_t rate = record->bits_per_second;
		uint32_t loss = record->loss_per_million;

		sum->is_cut |= record->is_cut;
		sum->latency += record->latency;
		sum->loss_per_million = VB_MAX(sum->loss_per_million, loss);
		if (rate && (!sum->bits_per_second || rate < sum->bits_per_second))
			limit_rate(sum, rate, path, key.from_node, key.to_node);
	}
}

static void apply(struct vb_path_conditions *conditions, const struct vb_path_change *change,
		  struct vb_path_key path, bool is_outward)
{
	switch (change->effect) {
	case VB_PATH_CUT:
		if (!conditions->is_cut)
			conditions->cut_at = change->at;
		conditions->is_cut = true;
		break;
	case VB_PATH_HEAL:
		conditions->is_cut = false;
		break;
	case VB_PATH_LATENCY:
		conditions->latency = change->amount;
		conditions->jitter = change->jitter;
		break;
	case VB_PATH_BANDWIDTH:
		limit_rate(conditions, change->amount, path,
			   is_outward ? change->node : change->peer,
			   is_outward ? change->peer : change->node);
		break;
	case VB_PATH_POWER_OFF:
		break;
	}
}

static void apply_changes(struct vb_path_conditions *conditions, struct vb_path_end from,
			  struct vb_path_end to, struct vb_path_key path)
{
	bool is_ours = from.process == vb_self || to.process == vb_self;
	/* By effect, the change that has the last word. A heal takes a cut's place. */
	struct vb_path_change *deciding[VB_PATH_BANDWIDTH + 1] = { 0 };

	for (struct vb_path_change *change = vb_first_path_change; change; change = change->next) {
		if (change->has_ended || (change->is_private && !is_ours) ||
		    !covers(change->rail, path.rail))
			continue;

		bool is_outward = change->ways != VB_WAY_IN && joins(change, from, to);

		if (!is_outward && (change->ways == VB_WAY_OUT || !joins(change, to, from)))
			continue;
		apply(conditions, change, path, is_outward);
		deciding[change->effect == VB_PATH_HEAL ? VB_PATH_CUT : change->effect] = change;
	}
	for (size_t i = 0; is_ours && i < VB_COUNT(deciding); i++) {
		if (deciding[i] && deciding[i]->on_use)
			deciding[i]->on_use(deciding[i]);
	}
}

static void cut_if_off(struct vb_path_conditions *conditions, uint32_t node)
{
	uint64_t since = vb_node_off_since(node);

	if (since)
		*conditions = (struct vb_path_conditions){ .is_cut = true,
							   .off_node = node,
							   .cut_at = since };
}

struct vb_path_conditions vb_path_conditions(struct vb_path_end from, struct vb_path_end to,
					     uint32_t rail)
{
	const struct vb_path_key path = { from.node, to.node, rail };
	struct vb_path_conditions conditions = { 0 };

	/* What a cluster's node sends to itself never leaves it. */
	if (from.node == to.node && *vb_node_name(from.node))
		return conditions;
	add_records(&conditions, path);
	apply_changes(&conditions, from, to, path);
	cut_if_off(&conditions, from.node);
	cut_if_off(&conditions, to.node);
	return conditions;
}
