/* Checks the fault rules on the command line, and passes them on in a variable. */
#include "cli/fault_options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/address.h"
#include "base/lines.h"
#include "base/random.h"
#include "cli/environment.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "fabric/cluster.h"

void vb_require_rule(struct vb_rule *rule, const char *source, const char *text)
{
	struct vb_error error;

	if (!vb_rule_parse(rule, text, &error))
		vb_die(VB_EXIT_USAGE, "%s %s: %s", source, rule->text, error.text);
}

struct visitor {
	void (*visit)(const struct vb_rule *rule);
	unsigned count;
};

static bool read_line(char *line, void *visitor, struct vb_error *error)
{
	struct vb_rule rule;

	if (!vb_rule_parse(&rule, line, error))
		return false;
	((struct visitor *)visitor)->visit(&rule);
	((struct visitor *)visitor)->count++;
	return true;
}

void vb_require_rule_file(const char *path, void (*visit)(const struct vb_rule *rule))
{
	struct visitor visitor = { .visit = visit };
	struct vb_error error;

	if (!vb_lines_read_file(path, read_line, &visitor, &error))
		vb_die(VB_EXIT_USAGE, "%s", error.text);
	if (!visitor.count)
		vb_log("%s has no rule", path);
}

uint64_t vb_require_seed(const char *source, const char *text)
{
	struct vb_error error;
	uint64_t seed;

	if (!vb_seed_parse(&seed, text, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", source, error.text);
	return seed;
}

uint64_t vb_fresh_seed(void)
{
	return vb_random() % 1000000;
}

static void pass_on_seed(uint64_t seed)
{
	char *text = vb_text("%ju", (uintmax_t)seed);

	vb_environment_set(VB_SEED_VARIABLE, text);
	free(text);
}

/* Linux starts no program that has a longer variable, counting its name and its final NUL. */
static size_t longest_variable(void)
{
	return 32 * (size_t)sysconf(_SC_PAGESIZE);
}

static char *variable, *end;

/* The variable grows in place, because setenv() keeps every value that it has been given. */
static void append_to_variable(const char *text)
{
	static const char name[] = VB_FAULTS_VARIABLE "=";

	if (!variable) {
		const char *inherited = getenv(VB_FAULTS_VARIABLE);

		variable = malloc(longest_variable());
		if (!variable)
			vb_die(VB_EXIT_SETUP, "out of memory");
		end = stpcpy(stpcpy(variable, name), inherited ? inherited : "");
		if (putenv(variable))
			vb_die(VB_EXIT_SETUP, "out of memory");
	}

	const char *separator = end == variable + strlen(name) ? "" : ";";

	if ((size_t)(end - variable) + strlen(separator) + strlen(text) >= longest_variable())
		vb_die(VB_EXIT_USAGE,
		       "too many rules: they travel in %s, which Linux limits to %zu bytes; "
		       "give the rest to the running program with 'verbena fault --faults FILE'",
		       VB_FAULTS_VARIABLE, longest_variable() - sizeof(name));
	end = stpcpy(stpcpy(end, separator), text);
}

void vb_pass_on_rule(const struct vb_rule *rule)
{
	append_to_variable(rule->text);
	if (rule->rate > 0 && !getenv(VB_SEED_VARIABLE))
		pass_on_seed(vb_fresh_seed());
}

void vb_take_back_rules(void (*visit)(const struct vb_rule *rule))
{
	const char *given = getenv(VB_FAULTS_VARIABLE);
	char *rules = vb_text("%s", given ? given : "");
	struct vb_error error;

	unsetenv(VB_FAULTS_VARIABLE);
	free(variable);
	variable = NULL;
	if (!vb_rules_parse(rules, visit, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", VB_FAULTS_VARIABLE, error.text);
	free(rules);
}

static void require_node(const struct vb_rule *rule, const char *name, const char *nodes)
{
	if (!*name)
		return;
	if (!*nodes)
		vb_die(VB_EXIT_USAGE, "rule %s: '%s' is not a node: only a cluster has nodes%s",
		       rule->text, name, name == rule->peer ? "; use the peer's address" : "");
	for (const char *at = nodes; *at; at += strcspn(at, ","), at += *at == ',') {
		if (strcspn(at, ",") == strlen(name) && !strncasecmp(at, name, strlen(name)))
			return;
	}
	vb_die(VB_EXIT_USAGE, "rule %s: '%s' is not a node: use one of %.200s%s", rule->text, name,
	       nodes, strlen(nodes) > 200 ? "..." : "");
}

void vb_require_rule_places(const struct vb_rule *rule, const char *nodes, unsigned rails)
{
	require_node(rule, rule->node, nodes);
	require_node(rule, rule->peer, nodes);
	if (*nodes && !vb_gid_is_wildcard(rule->peer_gid))
		vb_die(VB_EXIT_USAGE, "rule %s: in a cluster, give peer the name of a node",
		       rule->text);
	/* Other rules have always been allowed a device that the program lacks. */
	if (rule->device >= (int)rails && (*nodes || vb_rule_changes_paths(rule)))
		vb_die(VB_EXIT_USAGE, "rule %s: there is no rail %d: the last is %u", rule->text,
		       rule->device + 1, rails);
}

static void require_places(const struct vb_rule *rule)
{
	const char *nodes = getenv(VB_NODES_VARIABLE);
	struct vb_settings settings;

	vb_require_settings(&settings);
	vb_require_rule_places(rule, nodes ? nodes : "", settings.devices);
	if (rule->kind == VB_FAULT_POWER_OFF && vb_in_cluster())
		vb_die(VB_EXIT_USAGE,
		       "rule %s: it is for the whole cluster: give it to 'verbena cluster' or "
		       "'verbena fault'",
		       rule->text);
}

void vb_require_fault_settings(void)
{
	const char *rules = getenv(VB_FAULTS_VARIABLE);
	const char *seed = getenv(VB_SEED_VARIABLE);
	struct vb_error error;

	if (rules && !vb_rules_parse(rules, require_places, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", VB_FAULTS_VARIABLE, error.text);
	if (seed && *seed)
		vb_require_seed(VB_SEED_VARIABLE, seed);
}

static void apply_rule(const struct vb_option *option, const char *value)
{
	struct vb_rule rule;

	vb_require_rule(&rule, option->name, value);
	vb_pass_on_rule(&rule);
}

static void apply_file(const struct vb_option *option VB_UNUSED, const char *value)
{
	vb_require_rule_file(value, vb_pass_on_rule);
}

static void apply_seed(const struct vb_option *option, const char *value)
{
	pass_on_seed(vb_require_seed(option->name, value));
}

const struct vb_option vb_fault_options[] = {
	{ "--fault", "RULE", "Inject a fault; repeatable. 'verbena fault --list' shows the rules",
	  VB_FAULTS_VARIABLE, apply_rule },
	{ "--faults", "FILE", "Inject the faults in this file, a rule on each line", NULL,
	  apply_file },
	{ "--seed", "N", "Make --hostile, and the faults that have a rate, do as they did before",
	  VB_SEED_VARIABLE, apply_seed },
	{ 0 },
};
