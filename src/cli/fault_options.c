/* Checks the fault rules on the command line, and passes them on in a variable. */
#include "cli/fault_options.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/lines.h"
#include "base/random.h"
#include "cli/environment.h"
#include "cli/report.h"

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

/* The variable grows in place, because setenv() keeps every value that it has been given. */
static void append_to_variable(const char *text)
{
	static const char name[] = VB_FAULTS_VARIABLE "=";
	static char *variable, *end;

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

static void ignore_rule(const struct vb_rule *rule VB_UNUSED)
{
}

void vb_require_fault_settings(void)
{
	const char *rules = getenv(VB_FAULTS_VARIABLE);
	const char *seed = getenv(VB_SEED_VARIABLE);
	struct vb_error error;

	if (rules && !vb_rules_parse(rules, ignore_rule, &error))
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
