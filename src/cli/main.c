/* The `verbena` command's entry point, which picks the subcommand. */
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "check/describer.h"
#include "cli/command.h"
#include "cli/describe.h"
#include "cli/explore.h"
#include "cli/report.h"

static const struct vb_command *const commands[] = {
	&vb_run_command,     &vb_cluster_command, &vb_on_command,    &vb_env_command,
	&vb_status_command,  &vb_doctor_command,  &vb_fault_command, &vb_sweep_command,
	&vb_explore_command, &vb_profile_command,
};

static void print_help(void)
{
	puts("Usage: verbena COMMAND [ARGUMENT...]\n"
	     "\n"
	     "Runs unmodified RDMA programs with no card, no root and no kernel module.\n"
	     "\n"
	     "Commands:");
	for (size_t i = 0; i < VB_COUNT(commands); i++)
		printf("  %-12s %s\n", commands[i]->name, commands[i]->summary);
	puts("\n"
	     "Options:\n"
	     "  -h, --help   Show this help; after a command, show that command's\n"
	     "  --version    Show the version\n"
	     "\n"
	     "Example:\n"
	     "  verbena run -- ibv_devinfo");
}

static const struct vb_command *find_command(const char *name)
{
	for (size_t i = 0; i < VB_COUNT(commands); i++)
		if (!strcmp(commands[i]->name, name))
			return commands[i];
	vb_die(VB_EXIT_USAGE, "unknown %s '%s'; see 'verbena --help'",
	       *name == '-' ? "option" : "command", name);
}

int main(int argc, char **argv)
{
	if (argc < 2)
		vb_die(VB_EXIT_USAGE, "no command given; see 'verbena --help'");

	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
		print_help();
	} else if (!strcmp(argv[1], "--version")) {
		puts("verbena " VERBENA_VERSION_TEXT);
	} else if (!strcmp(argv[1], VB_DESCRIBE_COMMAND) && argc == 4) {
		vb_answer_library(argv[2], argv[3]);
	} else {
		const struct vb_command *command = find_command(argv[1]);

		command->run(vb_command_parse(command, argv + 2));
	}
	vb_finish();
}
