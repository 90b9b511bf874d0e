/* Posts a cluster's rules for paths, and carries out partitions and power-offs as they fall due. */
#include "cli/cluster/outages.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/list.h"
#include "cli/cluster/network.h"
#include "cli/environment.h"
#include "cli/fault_options.h"
#include "cli/report.h"
#include "fabric/notices.h"
#include "fault/paths.h"

/* A rule that the keeper has read. */
struct outage {
	struct vb_path_change change;
	bool is_clear;
	struct vb_list pending_link;
	struct outage *next; /* in the order given */
};

static struct vb_notice *first_notices;
static size_t first_count;
static uint64_t started_at;
static struct outage *outages;			       /* those that no `clear` has ended */
static struct vb_list pending = VB_LIST_INIT(pending); /* soonest first */

static void sort_rule(const struct vb_rule *rule)
{
	/* A `clear` ends rules of both sorts. */
	if (!vb_rule_changes_paths(rule))
		vb_pass_on_rule(rule);
	if (!vb_rule_changes_paths(rule) && rule->kind != VB_FAULT_CLEAR)
		return;
	first_notices = reallocarray(first_notices, first_count + 1, sizeof(*first_notices));
	if (!first_notices)
		vb_die(VB_EXIT_SETUP, "out of memory");
	first_notices[first_count] = (struct vb_notice){ .is_for_paths = true };
	memcpy(first_notices[first_count++].text, rule->text, sizeof(rule->text));
}

void vb_outages_take_rules(void)
{
	started_at = vb_now();

	char *start = vb_text("%ju", (uintmax_t)started_at);

	vb_environment_set(VB_START_VARIABLE, start);
	free(start);
	vb_take_back_rules(sort_rule);
}

bool vb_outages_start(const struct vb_topology *topology)
{
	for (size_t i = 0; i < first_count; i++)
		first_notices[i].posted_at = started_at;
	errno = first_count ? vb_notices_post(first_notices, first_count) : 0;
	return !errno && vb_network_follow_paths(topology);
}

static struct outage *outage_of(struct vb_list *link)
{
	return vb_container_of(link, struct outage, pending_link);
}

static void add_pending(struct outage *outage)
{
	struct vb_list *later = &pending;

	while (later->previous != &pending &&
	       outage_of(later->previous)->change.at > outage->change.at)
		later = later->previous;
	vb_list_append(later, &outage->pending_link);
}

static bool read_notices(void)
{
	static struct outage **end = &outages;
	static unsigned count;
	struct vb_notice notice;
	struct vb_error ignored;
	struct vb_rule rule;

	for (; vb_notice_read(count, &notice); count++) {
		if (!vb_rule_parse(&rule, notice.text, &ignored) ||
		    (!vb_rule_changes_paths(&rule) && rule.kind != VB_FAULT_CLEAR))
			continue;
		if (!(*end = malloc(sizeof(**end))))
			return false;
		**end = (struct outage){
			.change = vb_rule_path_change(&rule, notice.posted_at + rule.after),
			.is_clear = rule.kind == VB_FAULT_CLEAR,
		};
		add_pending(*end);
		end = &(*end)->next;
	}
	return true;
}

static struct outage *next_due(void)
{
	return vb_list_empty(&pending) ? NULL : outage_of(pending.next);
}

static void make_happen(struct outage *outage)
{
	if (!outage->is_clear)
		vb_path_change_add(&outage->change);
	for (; outage->is_clear && outages != outage; outages = outages->next) {
		if (vb_list_linked(&outages->pending_link))
			vb_list_remove(&outages->pending_link);
		vb_path_change_end(&outages->change);
	}
}

bool vb_outages_catch_up(const struct vb_topology *topology, void (*end_processes)(uint32_t node))
{
	bool is_read = read_notices(), has_changed = false;

	for (struct outage *outage; (outage = next_due()) && outage->change.at <= vb_now();) {
		uint32_t node = outage->change.node;

		vb_list_take(&pending);
		make_happen(outage);
		has_changed = true;
		if (outage->is_clear || outage->change.effect != VB_PATH_POWER_OFF ||
		    node > topology->node_count)
			continue;
		/* First, or the node's peers would hear its processes go. */
		vb_network_follow_paths(topology);
		end_processes(node);
	}
	return (!has_changed || vb_network_follow_paths(topology)) && is_read;
}

int vb_outages_timeout(void)
{
	const struct outage *next = next_due();
	uint64_t now = vb_now();

	if (!next)
		return -1;
	return next->change.at <= now ? 0 : (int)((next->change.at - now) / VB_MILLISECOND + 1);
}
