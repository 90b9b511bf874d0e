/* Tells Open MPI and MPICH of the nodes, and how to start programs on them. */
#include "cli/cluster/mpi.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/environment.h"
#include "cli/report.h"
#include "fabric/directory.h"

#define HOST_FILE VB_CLUSTER_FILE_PREFIX "hosts"

struct setting {
	const char *name, *value;
};

static const struct setting always[] = {
	{ "OMPI_MCA_rmaps_base_mapping_policy", "node:oversubscribe" },
	/* Every node has the same cores, so ranks that were bound would all take the first. */
	{ "OMPI_MCA_hwloc_base_binding_policy", "none" },
	{ "OMPI_MCA_mpi_yield_when_idle", "1" },
	/* mpirun starts every daemon itself, so that a node's failure is only its own. */
	{ "OMPI_MCA_plm_rsh_no_tree_spawn", "1" },
	{ "OMPI_MCA_routed", "direct" },
	/* Debian turns UCX off, and Open MPI takes it only for cards that it knows. */
	{ "OMPI_MCA_pml", "ucx" },
	{ "OMPI_MCA_osc", "^pt2pt" },
	{ "OMPI_MCA_opal_common_ucx_tls", "any" },
	{ "OMPI_MCA_opal_common_ucx_devices", "any" },
	{ "HYDRA_LAUNCHER", "rsh" },
	{ "HYDRA_LAUNCHER_EXTRA_ARGS", "on" },
	/* `verbena on` hands the environment on. Hydra would copy VERBENA_NODE too. */
	{ "HYDRA_ENV", "none" },
};

static const struct setting without_namespaces[] = {
	{ "OMPI_MCA_oob_tcp_if_include", "lo" },
	{ "OMPI_MCA_btl_tcp_if_include", "lo" },
	/* With one boot id and one network stack, UCX would pass the devices by. */
	{ "UCX_TLS", "^sm,tcp" },
};

static void offer(const struct setting *settings, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!getenv(settings[i].name))
			vb_environment_set(settings[i].name, settings[i].value);
	}
}

static char *resolve(const char *link)
{
	char *path = realpath(link, NULL);

	if (!path)
		vb_die(VB_EXIT_SETUP, "cannot follow %s: %s", link, strerror(errno));
	return path;
}

static char *write_host_file(const struct vb_topology *topology)
{
	int fd = openat(vb_fabric_dir(), HOST_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	char *names = vb_topology_names(topology, '\n');

	if (fd < 0 || dprintf(fd, "%s\n", names) < 0)
		vb_die(VB_EXIT_SETUP, "cannot write the list of nodes: %s", strerror(errno));

	char *link = vb_text("/proc/self/fd/%d", fd), *path = resolve(link);

	close(fd);
	free(link);
	free(names);
	return path;
}

void vb_mpi_configure(const struct vb_topology *topology)
{
	char *command = resolve("/proc/self/exe"), *agent = vb_text("%s on", command);
	char *hosts = write_host_file(topology);
	const struct setting places[] = {
		{ "OMPI_MCA_orte_default_hostfile", hosts },
		{ "OMPI_MCA_plm_rsh_agent", agent },
		{ "HYDRA_HOST_FILE", hosts },
		{ "HYDRA_LAUNCHER_EXEC", command },
	};

	vb_environment_set("VERBENA_HOST_FILE", hosts);
	offer(places, VB_COUNT(places));
	offer(always, VB_COUNT(always));
	if (!topology->has_namespaces)
		offer(without_namespaces, VB_COUNT(without_namespaces));
	free(hosts);
	free(agent);
	free(command);
}
