/* verbena cluster: makes nodes, runs a program on the first or on each, and clears them away. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "cli/cluster/client.h"
#include "cli/cluster/each.h"
#include "cli/cluster/keeper.h"
#include "cli/cluster/mpi.h"
#include "cli/cluster/node.h"
#include "cli/cluster/outages.h"
#include "cli/cluster/processes.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/report.h"
#include "cli/required_traffic.h"
#include "cli/run.h"
#include "cli/setting_options.h"
#include "cli/supervisor.h"
#include "provider/device/profile.h"

#define DEFAULT_NODES "2"

static struct vb_topology topology;
static const char *topology_file, *isolation = "auto";
static bool on_each;

static void choose_nodes(const struct vb_option *option, const char *value)
{
	struct vb_error error;

	if (!vb_topology_set_nodes(&topology, value, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", option->name, error.text);
}

static void choose_nics(const struct vb_option *option, const char *value)
{
	vb_apply_setting(option, value);
	topology.nics = (uint32_t)strtoul(value, NULL, 10);
}

static void choose_file(const struct vb_option *option VB_UNUSED, const char *value)
{
	topology_file = value;
}

static void choose_each(const struct vb_option *option VB_UNUSED, const char *value VB_UNUSED)
{
	on_each = true;
}

static void choose_isolation(const struct vb_option *option, const char *value)
{
	if (strcmp(value, "auto") != 0 && strcmp(value, "namespaces") != 0 &&
	    strcmp(value, "loopback") != 0)
		vb_die(VB_EXIT_USAGE,
		       "%s: '%.80s' is not a way to keep nodes apart: use auto, namespaces or "
		       "loopback",
		       option->name, value);
	isolation = value;
}

static const struct vb_option options[] = {
	{ "--nodes", "N|NAME,...", "How many nodes, or their names (default: " DEFAULT_NODES ")",
	  NULL, choose_nodes },
	{ "--nics", "N", "How many devices a node has, one on each rail (default: 1)",
	  "VERBENA_DEVICES", choose_nics },
	{ "--topology", "FILE", "Read the nodes, their profiles and their paths from this file",
	  NULL, choose_file },
	{ "--each", NULL, "Run a copy on every node, and label its output", NULL, choose_each },
	{ "--isolation", "auto|namespaces|loopback",
	  "With loopback, the nodes share one network stack", NULL, choose_isolation },
	{ 0 },
};

static void set_new(const char *name, char *value)
{
	vb_environment_set(name, value);
	free(value);
}

static void describe_nodes(void)
{
	const char *fabric = getenv("VERBENA_FABRIC");
	struct vb_error error;

	if (topology_file && !vb_topology_read(&topology, topology_file, &error))
		vb_die(VB_EXIT_USAGE, "%s", error.text);
	if (!topology.node_count)
		vb_topology_set_nodes(&topology, DEFAULT_NODES, &error);
	if (topology.nics)
		set_new("VERBENA_DEVICES", vb_text("%u", topology.nics));
	set_new(VB_NODES_VARIABLE, vb_topology_names(&topology, ','));
	if (!fabric || !*fabric)
		set_new("VERBENA_FABRIC", vb_text("cluster-%08x", (unsigned)vb_random()));
}

/* Every node would have the same LIDs. */
static void require_ethernet(struct vb_settings settings, const char *profile)
{
	struct vb_profile loaded;
	struct vb_error error;

	if (profile)
		snprintf(settings.profile, sizeof(settings.profile), "%s", profile);
	if (!vb_profile_load(&settings, &loaded, &error))
		vb_die(VB_EXIT_USAGE, "%s", error.text);
	if (loaded.limits.is_infiniband)
		vb_die(VB_EXIT_USAGE,
		       "an InfiniBand profile is for one host, and not for a cluster");
}

static void choose_namespaces(void)
{
	struct vb_error error;

	if (strcmp(isolation, "loopback") != 0) {
		topology.has_namespaces =
			!strcmp(isolation, "namespaces") || vb_namespaces_work(&error);
		if (!topology.has_namespaces)
			fprintf(stderr, "verbena: %s; so " VB_LOST_WITHOUT_NAMESPACES "\n",
				error.text);
	}
	vb_environment_set(VB_ISOLATION_VARIABLE,
			   topology.has_namespaces ? "namespaces" : "loopback");
}

static pid_t command;

static void clear_up(void)
{
	/* A child that fails before it becomes its program comes here too. */
	if (getpid() != command)
		return;
	vb_keeper_stop();
	vb_fabric_close();
}

static void run_cluster(char **operands)
{
	const char *netdev = getenv("VERBENA_NETDEV");
	struct vb_settings settings;
	struct vb_error error;

	if (!operands[0])
		vb_die(VB_EXIT_USAGE,
		       "no program given; try 'verbena cluster --each -- ibv_devices'");
	if (*vb_own_node_name())
		vb_die(VB_EXIT_USAGE,
		       "this is a node of a cluster already; see 'verbena on --help'");
	if (netdev && *netdev)
		vb_die(VB_EXIT_USAGE, "a cluster has a network of its own: leave out --netdev");
	if (vb_real_wanted())
		vb_die(VB_EXIT_USAGE, "a cluster has devices of its own: leave out --real");
	vb_client_fill_streams();
	describe_nodes();
	vb_run_prepare(&settings);
	topology.nics = settings.devices;
	for (uint32_t node = 1; node <= topology.node_count; node++)
		require_ethernet(settings, topology.nodes[node].profile);
	vb_require_traffic_of(operands[0]);
	vb_supervise();

	vb_inheritance_save();
	choose_namespaces();
	if (!vb_fabric_open(&error))
		vb_die(VB_EXIT_SETUP, "%s", error.text);
	command = getpid();
	atexit(clear_up);
	vb_mpi_configure(&topology);
	vb_outages_take_rules();
	vb_keeper_start(&topology);

	int status =
		on_each ? vb_run_on_each(&topology, operands) : vb_client_run(1, operands, true);

	clear_up();
	vb_exit_like(status);
}

const struct vb_command vb_cluster_command = {
	.name = "cluster",
	.operands = "[--] PROGRAM [ARGUMENT...]",
	.summary = "Make a cluster of nodes on this machine, and run a program on the first",
	.option_tables = (const struct vb_option *const[]){ options, VB_RUN_OPTIONS,
							    vb_traffic_options, NULL },
	.run = run_cluster,
};
