/* Gives a process its node's namespaces, and mounts the files that differ from node to node. */
#include "cli/cluster/node.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cluster/network.h"

/* A directory that is to be covered anyway, where things are put together first. */
#define STAGE "/sys/class/net"

static bool fail_to(const char *action, const char *object, struct vb_error *error)
{
	return vb_fail(error, errno, "cannot %s %s: %m", action, object);
}

static void print_hosts(FILE *file, const struct vb_topology *topology, uint32_t own VB_UNUSED)
{
	FILE *original = fopen("/etc/hosts", "re");

	for (uint32_t node = 1; node <= topology->node_count; node++) {
		const char *name = topology->nodes[node].name;

		for (uint32_t rail = 1; rail <= topology->nics; rail++)
			fprintf(file, "%d.%u.%u.%u %s %s-rail%u\n", VB_NETWORK_OF_NAMESPACES, rail,
				node >> 8, node & UINT8_MAX, rail == 1 ? name : "", name, rail);
	}
	for (int letter; original && (letter = getc(original)) != EOF;)
		putc(letter, file);
	if (original)
		fclose(original);
}

static void print_host_name(FILE *file, const struct vb_topology *topology, uint32_t own)
{
	fprintf(file, "%s\n", topology->nodes[own].name);
}

/* UCX and NCCL take processes with one boot id for neighbours, and pass the device by. */
static void print_boot_id(FILE *file, const struct vb_topology *topology VB_UNUSED, uint32_t own)
{
	fprintf(file, "%08x-0000-4000-8000-%012jx\n", own,
		(uintmax_t)(vb_fabric ? vb_fabric->instance >> 16 : 0));
}

static const struct own_file {
	const char *path, *staged;
	void (*print)(FILE *file, const struct vb_topology *topology, uint32_t own);
	bool is_optional;
} own_files[] = {
	{ "/etc/hosts", STAGE "/hosts", print_hosts, false },
	{ "/etc/hostname", STAGE "/hostname", print_host_name, true },
	{ "/proc/sys/kernel/random/boot_id", STAGE "/boot_id", print_boot_id, false },
};

static bool cover(const char *path, const char *with)
{
	return !mount(with, path, NULL, MS_BIND, NULL);
}

static bool mount_files(const struct vb_topology *topology, uint32_t node, struct vb_error *error)
{
	if (mount("verbena", STAGE, "tmpfs", 0, NULL))
		return fail_to("mount", "a tmpfs", error);
	for (const struct own_file *own = own_files; own < own_files + VB_COUNT(own_files); own++) {
		FILE *file = fopen(own->staged, "we");

		if (file)
			own->print(file, topology, node);
		if (!file || fclose(file) || chmod(own->staged, 0444) ||
		    !(cover(own->path, own->staged) || own->is_optional))
			return fail_to("replace", own->path, error);
	}
	return !umount2(STAGE, MNT_DETACH) || fail_to("unmount", "a tmpfs", error);
}

/* A sysfs shows the interfaces of the namespace that mounted it. The rest of /sys stays. */
static bool mount_interfaces(struct vb_error *error)
{
	struct statvfs present = { 0 };

	/* In a user namespace the new one must treat access times as the present one does. */
	statvfs("/sys", &present);

	unsigned long times = (present.f_flag & (ST_NOATIME | ST_NODIRATIME)) |
			      (present.f_flag & (ST_NOATIME | ST_RELATIME) ? 0 : MS_STRICTATIME);

	return (!mount("sysfs", STAGE, "sysfs",
		       MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | times, NULL) &&
		cover("/sys/devices/virtual/net", STAGE "/devices/virtual/net") &&
		cover("/sys/class/net", STAGE "/class/net")) ||
	       fail_to("mount", "sysfs", error);
}

bool vb_node_enter(const struct vb_topology *topology, uint32_t node, struct vb_error *error)
{
	const char *name = topology->nodes[node].name;

	if (!topology->has_namespaces)
		return true;
	if (!vb_network_enter(node) || unshare(CLONE_NEWUTS | CLONE_NEWNS) ||
	    sethostname(name, strlen(name)) || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL))
		return fail_to("enter", "a node's namespaces", error);
	return mount_files(topology, node, error) && mount_interfaces(error);
}

static _Noreturn void try_namespaces(int report)
{
	static const struct vb_topology one = {
		.node_count = 1, .nics = 1, .has_namespaces = true, .nodes[1].name = "node1"
	};
	struct vb_error error = { 0 };

	if (vb_network_build(&one, &error))
		vb_node_enter(&one, 1, &error);
	_exit(write(report, &error, sizeof(error)) < 0);
}

bool vb_namespaces_work(struct vb_error *error)
{
	int report[2];

	if (pipe2(report, O_CLOEXEC))
		return fail_to("make", "a pipe", error);

	pid_t child = fork();

	if (!child)
		try_namespaces(report[1]);
	close(report[1]);
	if (read(report[0], error, sizeof(*error)) != sizeof(*error))
		vb_fail(error, EPERM, "a process that tries to make namespaces is killed");
	close(report[0]);
	if (child > 0)
		waitpid(child, NULL, 0);
	return !error->code;
}
