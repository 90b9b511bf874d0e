/* Looks for mappings that Linux does not pin for writing. */
#include "provider/control/pinning.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/portability.h"

/* Whether the file system writes dirty pages back, and so has to hear of each write. */
static bool writes_back(dev_t device, char *path)
{
	const char *directory = dirname(path);
	struct statfs system;
	struct stat status;

	if (major(device))
		return true;
	/* A memfd's name looks like a path too, but it is on another device than that. */
	return !stat(directory, &status) && status.st_dev == device &&
	       !statfs(directory, &system) &&
	       (system.f_type == (__typeof__(system.f_type))BTRFS_SUPER_MAGIC ||
		system.f_type == NFS_SUPER_MAGIC || system.f_type == OVERLAYFS_SUPER_MAGIC);
}

/* The reason why the pages of a line of /proc/self/maps cannot be pinned for writing, or NULL. */
static const char *objection(char *fields)
{
	const char *rights = strsep(&fields, " ");

	strsep(&fields, " ");
	if (!fields || strlen(rights) < 4)
		return NULL;
	if (rights[1] != 'w')
		return "IBV_ACCESS_MW_BIND pins pages for writing, and these are read-only";

	unsigned high = (unsigned)strtoul(fields, &fields, 16);
	unsigned low = (unsigned)strtoul(fields + 1, &fields, 16);
	char *path = strchr(fields, '/');

	return rights[3] == 's' && path && writes_back(makedev(high, low), path)
		       ? "a shared mapping of a file on disk cannot be pinned for writing: use "
			 "tmpfs, hugetlbfs or IBV_ACCESS_ON_DEMAND"
		       : NULL;
}

int vb_pinning_check(uintptr_t address, size_t length, unsigned access, bool may_be_shared)
{
	bool is_known_writable = access & IBV_ACCESS_LOCAL_WRITE;

	if (!verbena_portability_matters() || (access & IBV_ACCESS_ON_DEMAND) ||
	    !(is_known_writable ? may_be_shared : (access & IBV_ACCESS_MW_BIND) != 0))
		return 0;

	FILE *maps = fopen("/proc/self/maps", "re");
	const char *reason = NULL;
	char *line = NULL;
	size_t room = 0;

	if (!maps)
		return 0;
	while (!reason && getline(&line, &room, maps) > 0) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16);
		uintptr_t end = strtoul(rest + 1, &rest, 16);

		if (start >= address + length)
			break;
		if (end > address)
			reason = objection(rest + 1);
	}
	free(line);
	fclose(maps);
	return reason ? verbena_unportable(EFAULT, "%s", reason) : 0;
}
