/* Parses a subcommand's options, and prints its help, from its table. */
#include "cli/command.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/report.h"

static bool is_optional(const char *value)
{
	return value && *value == '[';
}

static void print_option(const char *name, const char *value, const char *help)
{
	char *synopsis = vb_text("%s%s%s", name, is_optional(value) ? "" : " ", value ? value : "");

	printf("  %-26s %s\n", synopsis, help);
	free(synopsis);
}

static void print_help(const struct vb_command *command)
{
	printf("Usage: verbena %s [OPTION...]", command->name);
	if (command->operands)
		printf(" %s", command->operands);
	printf("\n\n%s.\n\nOptions:\n", command->summary);

	for (const struct vb_option *const *table = command->option_tables; *table; table++)
		for (const struct vb_option *option = *table; option->name; option++)
			print_option(option->name, option->value, option->help);
	print_option("-h, --help", NULL, "Show this help");
}

static const struct vb_option *find_option(const struct vb_command *command, const char *word)
{
	size_t length = strcspn(word, "=");

	for (const struct vb_option *const *table = command->option_tables; *table; table++)
		for (const struct vb_option *option = *table; option->name; option++)
			if (!strncmp(option->name, word, length) && !option->name[length])
				return option;
	vb_die(VB_EXIT_USAGE, "unknown option '%.*s'; see 'verbena %s --help'", (int)length, word,
	       command->name);
}

/* Takes `--name`, `--name=value` or `--name value`, and returns what follows it. */
static char **parse_option(const struct vb_command *command, char **arguments)
{
	const char *word = *arguments++;
	const struct vb_option *option = find_option(command, word);
	const char *equals = strchr(word, '=');
	const char *value = equals ? equals + 1 : NULL;

	if (!option->value && value)
		vb_die(VB_EXIT_USAGE, "%s takes no value", option->name);
	if (is_optional(option->value) && !value) {
		option->apply(option, NULL);
		return arguments;
	}
	if (option->value && !value && *arguments && strncmp(*arguments, "--", 2) != 0)
		value = *arguments++;
	if (option->value && (!value || !*value))
		vb_die(VB_EXIT_USAGE, "%s needs a value: %s", option->name,
		       is_optional(option->value) ? "give one, or leave out the '='"
						  : option->value);

	option->apply(option, value);
	return arguments;
}

char **vb_command_parse(const struct vb_command *command, char **arguments)
{
	while (*arguments && **arguments == '-') {
		if (!strcmp(*arguments, "--")) {
			arguments++;
			break;
		}
		if (!strcmp(*arguments, "--help") || !strcmp(*arguments, "-h")) {
			print_help(command);
			vb_finish();
		}
		arguments = parse_option(command, arguments);
	}
	if (*arguments && !command->operands)
		vb_die(VB_EXIT_USAGE, "unexpected argument '%s'; see 'verbena %s --help'",
		       *arguments, command->name);
	return arguments;
}
