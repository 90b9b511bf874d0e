/* Collects rules from the environment and the fabric, and runs their events on time. */
#include "fault/plan.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/explain.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "base/random.h"
#include "base/trace.h"
#include "fabric/notices.h"
#include "fabric/service.h"
#include "fault/agenda.h"
#include "fault/completions.h"
#include "fault/events.h"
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

	return rule->kind >= VB_FAULT_PORT_DOWN &&
	       (rule->nth || rule->every || rule->rate > 0 || rule->opcodes ||
		(rule->qpn && rule->kind != VB_FAULT_CQ_OVERRUN));
}

static void add(const struct vb_rule *rule, uint64_t given_at, uint64_t seed, unsigned position)
{
	static size_t count;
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
	add(&rule, started_at, own_seed, count++);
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
			add(&rule, notice.posted_at, notice.seed, 0);
		else
			vb_log("ignoring a fault sent to the fabric: %s", error.text);
	}
}

static void end_rules_before(const struct vb_fault *last)
{
	/* Earlier calls have ended the rules before this link. */
	static struct vb_fault *_Atomic *live = &vb_first_fault;

	for (struct vb_fault *fault; (fault = *live)->index < last->index; live = &fault->next) {
		fault->ended = true;
		fault->due = 0;
	}
}

void vb_plan_catch_up(void)
{
	struct vb_fault *event;

	vb_mutex_lock(&plan_mutex);
	read_notices();
	while ((event = vb_agenda_next()) && event->due <= vb_now()) {
		if (event->rule.kind == VB_FAULT_CLEAR)
			end_rules_before(event);
		else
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

static bool applies(const struct vb_fault *fault, const struct vb_occasion *occasion)
{
	const struct vb_rule *rule = &fault->rule;

	return !fault->ended && (rule->call == VB_ANY || rule->call == occasion->call) &&
	       (rule->device == VB_ANY || rule->device == occasion->device) &&
	       (!rule->qpn || rule->qpn == occasion->qpn) &&
	       (!rule->opcodes || (rule->opcodes & occasion->opcodes)) &&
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
