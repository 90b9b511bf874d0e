/* Collects rules from the environment and the fabric, and runs their events on time. */
#include "fault/plan.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/explain.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "base/random.h"
#include "base/trace.h"
#include "fabric/cluster.h"
#include "fabric/notices.h"
#include "fabric/service.h"
#include "fault/agenda.h"
#include "fault/completions.h"
#include "fault/events.h"
#include "fault/paths.h"
#include "fault/requests.h"
#include "fault/tally.h"

_Static_assert(sizeof(((struct vb_notice *)0)->text) == VB_RULE_SIZE, "a notice holds a rule");

static void on_timer(struct vb_timer *timer);

struct vb_fault *_Atomic vb_first_fault;

/* Over adding rules and making events happen. */
static struct vb_mutex plan_mutex = VB_MUTEX(VB_RANK_FAULT_PLAN);
static struct vb_fault *_Atomic *end_of_plan = &vb_first_fault;
static struct vb_timer event_timer = { .fire = on_timer };
static uint64_t started_at, own_seed;
static unsigned notices_read;
static uint64_t notices_instance; /* of the fabric that they were read from */
static int start_error;

bool vb_fault_awaits_request(const struct vb_fault *fault)
{
	const struct vb_rule *rule = &fault->rule;

	return rule->kind >= VB_FAULT_PORT_DOWN && !vb_rule_changes_paths(rule) &&
	       (rule->nth || rule->every || rule->rate > 0 || rule->opcodes ||
		vb_rule_names_peer(rule) || (rule->qpn && rule->kind != VB_FAULT_CQ_OVERRUN));
}

/* `notice` is NULL for a rule of the environment. */
static void add(const struct vb_rule *rule, const struct vb_notice *notice, unsigned position)
{
	static size_t count;
	uint64_t given_at = notice ? notice->posted_at : started_at;
	uint64_t seed = notice ? notice->seed : own_seed;
	struct vb_fault *fault = vb_agenda_reserve(count + 1) ? calloc(1, sizeof(*fault)) : NULL;

	if (!fault) {
		vb_log("no memory for the fault %s", rule->text);
		return;
	}
	*fault = (struct vb_fault){ .rule = *rule,
				    .index = count++,
				    .seed = seed,
				    .stream = vb_chance_stream(seed, position),
				    .starts_at = given_at + rule->after,
				    .is_from_fabric = notice,
				    .is_for_paths = notice && notice->is_for_paths,
				    .is_for_other_node =
					    *rule->node &&
					    strcasecmp(rule->node, vb_cluster()->own_key.name) != 0,
				    .device = rule->device,
				    .qpn = rule->qpn };
	if (rule->kind >= VB_FAULT_PORT_DOWN && !vb_fault_awaits_request(fault))
		fault->due = fault->starts_at;
	else if (rule->kind >= VB_FAULT_PORT_DOWN && !rule->nth && !rule->every && rule->rate == 0)
		fault->rule.nth = 1;
	*end_of_plan = fault;
	end_of_plan = &fault->next;
	if (fault->due)
		vb_agenda_note_change();
	vb_fault_hooks = &vb_request_hooks;
}

static void add_own(const struct vb_rule *given)
{
	static unsigned count;
	struct vb_rule rule = *given;

	/* A program that is only starting has no CQ to overrun. */
	if (rule.kind == VB_FAULT_CQ_OVERRUN && !rule.after && !rule.nth && !rule.every &&
	    rule.rate == 0)
		rule.nth = 1;
	add(&rule, NULL, count++);
}

/* The thread that held a lock is not in the child, which would wait for it for ever. */
static void free_locks_in_child(void)
{
	vb_mutex_reset(&plan_mutex);
	vb_spin_init(&vb_completions_lock, VB_RANK_LEAF);
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_FAULT,
			      &(struct vb_lifecycle_hooks){ .child = free_locks_in_child });
}

static void start(void)
{
	const char *seed = getenv(VB_SEED_VARIABLE);
	const char *rules = getenv(VB_FAULTS_VARIABLE);
	const char *wrong = NULL;
	struct vb_error error;

	started_at = vb_now();
	if (seed && *seed && !vb_seed_parse(&own_seed, seed, &error))
		wrong = VB_SEED_VARIABLE;
	else if (rules && !vb_rules_parse(rules, add_own, &error))
		wrong = VB_FAULTS_VARIABLE;
	if (wrong) {
		vb_log("%s: %s", wrong, error.text);
		start_error = EINVAL;
	}
	if (vb_tally_open())
		vb_fault_hooks = &vb_request_hooks;
	vb_fault_catch_up = vb_plan_catch_up;
}

int vb_plan_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
	return start_error;
}

static void read_notices(void)
{
	struct vb_notice notice;
	struct vb_error error;
	struct vb_rule rule;

	if (!vb_fabric)
		return;
	if (notices_instance != vb_fabric->instance)
		notices_read = 0;
	notices_instance = vb_fabric->instance;
	for (; vb_notice_read(notices_read, &notice); notices_read++) {
		if (vb_rule_parse(&rule, notice.text, &error))
			add(&rule, &notice, 0);
		else
			vb_log("ignoring a fault sent to the fabric: %s", error.text);
	}
}

static void end_rules_before(const struct vb_fault *last)
{
	/* Earlier calls have ended the rules before this link. */
	static struct vb_fault *_Atomic *live = &vb_first_fault;

	for (struct vb_fault *fault = *live; fault->index < last->index; fault = fault->next) {
		if (last->is_for_paths && !fault->is_from_fabric)
			continue;
		fault->ended = true;
		fault->due = 0;
		if (vb_rule_changes_paths(&fault->rule))
			vb_path_change_end(&fault->change);
		if (fault == *live)
			live = &fault->next;
	}
}

static bool is_for_this_process(const struct vb_fault *fault)
{
	const struct vb_process_choice *choice = &fault->rule.process;

	return !fault->is_for_other_node && vb_process_is_chosen(choice, choice->pid ? getpid() : 0,
								 program_invocation_short_name);
}

static void announce_change(struct vb_path_change *change)
{
	static const char *const deeds[] = {
		[VB_PATH_CUT] = "a path is cut",
		[VB_PATH_HEAL] = "a path is whole",
		[VB_PATH_POWER_OFF] = "a node has no power",
		[VB_PATH_LATENCY] = "a path has a new latency",
		[VB_PATH_BANDWIDTH] = "a path has a new bandwidth",
	};
	struct vb_fault *fault = vb_container_of(change, struct vb_fault, change);

	if (!fault->announced && change->effect != VB_PATH_HEAL)
		vb_fault_announce(fault, "%s", deeds[change->effect]);
}

static void change_paths(struct vb_fault *fault)
{
	fault->change = vb_rule_path_change(&fault->rule, fault->due);
	fault->change.is_private = !fault->is_from_fabric;
	fault->change.on_use = announce_change;
	vb_path_change_add(&fault->change);
	/* Requests that a partition has held up can go. */
	if (vb_self)
		vb_process_wake(vb_self);
}

void vb_plan_catch_up(void)
{
	struct vb_fault *event;

	vb_mutex_lock(&plan_mutex);
	read_notices();
	if (vb_fabric && vb_paths_exist())
		vb_fault_hooks = &vb_request_hooks;
	while ((event = vb_agenda_next()) && event->due <= vb_now()) {
		if (event->rule.kind == VB_FAULT_CLEAR)
			end_rules_before(event);
		else if (vb_rule_changes_paths(&event->rule))
			change_paths(event);
		else if (is_for_this_process(event))
			vb_fault_event_happen(event, event->due < started_at);
		event->due = 0;
	}
	if (event)
		vb_timer_arm(&event_timer, event->due);
	vb_mutex_unlock(&plan_mutex);
}

static void on_timer(struct vb_timer *timer VB_UNUSED)
{
	vb_plan_catch_up();
	vb_process_wake(vb_self);
}

void vb_fault_set_off(struct vb_fault *fault, const struct vb_occasion *occasion)
{
	uint64_t now = vb_now();

	fault->device = occasion->device;
	fault->qpn = occasion->qpn;
	fault->due = now;
	vb_agenda_note_change();
	vb_timer_arm(&event_timer, now);
}

static bool is_to_peer(const struct vb_rule *rule, const uint8_t *gid)
{
	if (!gid || !vb_rule_names_peer(rule))
		return !vb_rule_names_peer(rule);
	return *rule->peer ? !strcasecmp(rule->peer, vb_node_name(vb_cluster_node_at(gid)))
			   : !memcmp(rule->peer_gid, gid, sizeof(rule->peer_gid));
}

static bool is_from_sender(const struct vb_fault *fault, const struct vb_occasion *occasion)
{
	const struct vb_rule *rule = &fault->rule;

	return (!*rule->node && !rule->process.pid && !*rule->process.program) ||
	       (!occasion->is_anyones && is_for_this_process(fault));
}

static bool applies(const struct vb_fault *fault, const struct vb_occasion *occasion)
{
	const struct vb_rule *rule = &fault->rule;

	return !fault->ended && (rule->call == VB_ANY || rule->call == occasion->call) &&
	       (rule->device == VB_ANY || rule->device == occasion->device) &&
	       (!rule->qpn || rule->qpn == occasion->qpn) &&
	       (!rule->opcodes || (rule->opcodes & occasion->opcodes)) &&
	       (rule->strikes_cm || occasion->opcodes != UINT32_C(1) << VB_FAULT_OPCODE_CM) &&
	       is_from_sender(fault, occasion) && is_to_peer(rule, occasion->peer) &&
	       (!rule->after || vb_now() >= fault->starts_at);
}

bool vb_fault_strikes(struct vb_fault *fault, const struct vb_occasion *occasion)
{
	const struct vb_rule *rule = &fault->rule;

	if (!applies(fault, occasion))
		return false;

	uint64_t count = ++fault->seen;

	/* The draw depends on nothing but the seed and the count, so that a run can be repeated. */
	if (rule->rate > 0)
		return vb_chance_hits(fault->stream, count, rule->rate);
	return rule->nth ? count == rule->nth : !rule->every || !(count % rule->every);
}

bool vb_plan_loses(uint32_t loss_per_million)
{
	static _Atomic uint64_t packets;

	return loss_per_million &&
	       vb_chance_hits(vb_chance_stream(~own_seed, vb_cluster()->own_node), ++packets,
			      loss_per_million / 1e6);
}

void vb_fault_announce(struct vb_fault *fault, const char *format, ...)
{
	char deed[160];
	va_list arguments;
	bool was_announced = atomic_exchange(&fault->announced, true);

	if (was_announced && !vb_trace_spool)
		return;
	va_start(arguments, format);
	vsnprintf(deed, sizeof(deed), format, arguments);
	va_end(arguments);
	vb_trace_text(VB_TRACE_FAULT, "%s (--fault %s)", deed, fault->rule.text);
	if (was_announced)
		return;
	if (fault->rule.rate > 0)
		vb_explain("injected fault: %s (--fault %s --seed %ju)", deed, fault->rule.text,
			   (uintmax_t)fault->seed);
	else
		vb_explain("injected fault: %s (--fault %s)", deed, fault->rule.text);
}
