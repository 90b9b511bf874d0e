/* verbena env: prints the set-up that `verbena run` makes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/check_options.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/fault_options.h"
#include "cli/hostile_options.h"
#include "cli/report.h"
#include "cli/setting_options.h"

/* Both formats use double quotes; they differ in what needs a backslash there. */
static void print_escaped(const char *text, const char *special)
{
	for (; *text; text++) {
		if (strchr(special, *text))
			putchar('\\');
		putchar(*text);
	}
}

static void print_export(const struct vb_variable *variable)
{
	char *value = vb_variable_merge(variable);

	printf("export %s=\"", variable->name);
	print_escaped(value, "\"\\$`");
	puts("\"");
	free(value);
}

static void print_for_shell(const struct vb_settings *settings)
{
	vb_require_fabric(settings);
	vb_require_check_settings(true);
	vb_environment_visit(print_export);
}

static void require_one_line(const struct vb_variable *variable)
{
	if (strchr(variable->value, '\n'))
		vb_die(VB_EXIT_USAGE, "%s has a line break, which a Dockerfile cannot hold",
		       variable->name);
}

/* Lists extend what the image has, not what this machine has. */
static void print_env_instruction(const struct vb_variable *variable)
{
	const char *name = variable->name;

	printf("ENV %s=\"", name);
	print_escaped(variable->value, "\"\\$");
	if (variable->separators)
		printf("${%s:+:$%s}", name, name);
	puts("\"");
}

/* The fabric will be in a container, so there is none to check here. */
static void print_for_dockerfile(const struct vb_settings *settings)
{
	(void)settings;
	vb_require_check_settings(false);
	vb_environment_visit(require_one_line);
	vb_environment_visit(print_env_instruction);
}

static const struct format {
	const char *name;
	void (*print)(const struct vb_settings *settings);
} formats[] = {
	{ "shell", print_for_shell },
	{ "dockerfile", print_for_dockerfile },
	{ 0 },
};

static const struct format *chosen_format = &formats[0];

static void choose_format(const struct vb_option *option, const char *value)
{
	for (chosen_format = formats; chosen_format->name; chosen_format++)
		if (!strcmp(chosen_format->name, value))
			return;
	vb_die(VB_EXIT_USAGE, "%s: '%s' is not one of %s", option->name, value, option->value);
}

static const struct vb_option format_options[] = {
	{ "--format", "shell|dockerfile", "What will read the output (default: shell)", NULL,
	  choose_format },
	{ 0 },
};

static void print_environment(char **operands)
{
	struct vb_settings settings;

	(void)operands;
	vb_require_settings(&settings);
	vb_require_fault_settings();
	vb_require_hostile_settings();
	chosen_format->print(&settings);
}

const struct vb_command vb_env_command = {
	.name = "env",
	.summary = "Print the same set-up for a shell or a Dockerfile",
	.option_tables = (const struct vb_option *const[]){ vb_setting_options, vb_check_options,
							    vb_fault_options, vb_hostile_options,
							    format_options, NULL },
	.run = print_environment,
};
