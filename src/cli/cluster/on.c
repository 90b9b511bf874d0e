/* verbena on: runs a program on a node of the cluster, as ssh would. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "base/address.h"
#include "cli/cluster/client.h"
#include "cli/cluster/processes.h"
#include "cli/command.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "fabric/cluster.h"

static bool names_fabric;

static void choose_fabric(const struct vb_option *option, const char *value)
{
	vb_apply_setting(option, value);
	names_fabric = true;
}

static const struct vb_option options[] = {
	{ "--fabric", "NAME", "From outside: the fabric that the cluster was given",
	  "VERBENA_FABRIC", choose_fabric },
	{ 0 },
};

/* Launchers quote their words for the shell that ssh would hand them to. */
static char **as_shell_command(char **words)
{
	static char *shell[] = { "/bin/sh", "-c", NULL, NULL };
	char *line = vb_text("%s", *words);

	while (*++words) {
		char *longer = vb_text("%s %s", line, *words);

		free(line);
		line = longer;
	}
	shell[2] = line;
	return shell;
}

/* A launcher's list of hosts may have a node's address, or its name on a rail. */
static uint32_t node_behind(const char *host)
{
	struct in_addr address;
	uint8_t gid[16];

	if (inet_pton(AF_INET, host, &address) == 1) {
		vb_gid_from_ipv4(gid, address.s_addr);
		return vb_cluster_node_at(gid);
	}

	char *name = vb_text("%s", host), *rail = strcasestr(name, "-rail");

	if (rail)
		*rail = '\0';

	uint32_t node = vb_node_named(name);

	free(name);
	return node;
}

static uint32_t find_node(const char *name)
{
	struct vb_error error;

	if (!vb_fabric_open(&error))
		vb_die(VB_EXIT_SETUP, "%s", error.text);
	atexit(vb_fabric_close);
	if (!atomic_load(&vb_fabric->records[VB_RECORD_NODE].count) || !*vb_node_name(1))
		vb_die(VB_EXIT_SETUP,
		       "fabric '%s' has no cluster; run this inside 'verbena cluster', or give "
		       "both the same --fabric",
		       vb_settings()->fabric);

	uint32_t node = node_behind(name);

	if (!node)
		vb_die(VB_EXIT_USAGE, "the cluster has no node '%.80s'; its first is %s", name,
		       vb_node_name(1));
	return node;
}

static void run_on(char **operands)
{
	bool is_exact = operands[0] && operands[1] && !strcmp(operands[1], "--");

	if (!operands[0] || !operands[1 + is_exact])
		vb_die(VB_EXIT_USAGE,
		       "give a node and a program; try 'verbena on node2 -- hostname'");
	vb_client_fill_streams();

	int status = vb_client_run(find_node(operands[0]),
				   is_exact ? operands + 2 : as_shell_command(operands + 1),
				   vb_in_cluster() && !names_fabric);

	vb_fabric_close();
	vb_exit_like(status);
}

const struct vb_command vb_on_command = {
	.name = "on",
	.operands = "NODE [--] PROGRAM [ARGUMENT...]",
	.summary =
		"Run a program on a node of the cluster; without --, through a shell as ssh does",
	.option_tables = (const struct vb_option *const[]){ options, NULL },
	.run = run_on,
};
