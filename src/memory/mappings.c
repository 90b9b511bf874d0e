/* Reads a process's memory map, by PROCMAP_QUERY or from the text of /proc/PID/maps. */
#include "memory/mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "base/descriptor.h"
#include "base/random.h"
#include "devtools/valgrind.h"
#include "memory/pool.h"
#include "memory/proc.h"
#include "memory/threads.h"

/* The argument of PROCMAP_QUERY, which older kernel headers lack. */
struct query {
	uint64_t size, flags, address;
	uint64_t start, end, permissions, page_size, position, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY_MAPPING _IOWR('f', 17, struct query)

enum {
	QUERY_PROTECTION = PROT_READ | PROT_WRITE | PROT_EXEC,
	QUERY_SHARED = 0x08,
	QUERY_THIS_OR_NEXT = 0x10,
};

static struct vb_descriptor kept;
static int passing_fd = -1;
static bool known, quick;
static atomic_bool advice_given;

static int own_fd(void)
{
	int fd = vb_descriptor_number(kept);

	if (fd < 0 && passing_fd < 0)
		passing_fd = vb_proc_open("/proc/thread-self/maps");
	return fd < 0 ? passing_fd : fd;
}

void vb_mappings_open(void)
{
	struct query probe = { .size = sizeof(probe), .flags = QUERY_THIS_OR_NEXT };

	/* The main thread's file outlasts that thread, but is empty if it is opened afterwards. */
	if (!vb_descriptor_is_set(kept) && !vb_threads_main_ended())
		kept = vb_descriptor_keep(vb_proc_open("/proc/self/maps"));
	known = vb_mappings_readable();
	quick = !vb_valgrind_is_present() &&
		!syscall(SYS_ioctl, (long)own_fd(), QUERY_MAPPING, &probe);
}

void vb_mappings_close(void)
{
	vb_descriptor_close(&kept);
	vb_mappings_end_walks();
	known = false;
}

bool vb_mappings_known(void)
{
	return known;
}

bool vb_mappings_readable(void)
{
	return own_fd() >= 0;
}

void vb_mappings_end_walks(void)
{
	vb_close(&passing_fd);
}

bool vb_mappings_quick(void)
{
	return quick;
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static enum vb_mapping_kind kind_of(bool shared, uint64_t inode, const char *name)
{
	if (starts_with(name, "/memfd:" VB_POOL_NAME " ")) {
		if (!shared)
			return VB_MAPPING_REMNANT;
		if (inode == vb_pool_inode())
			return VB_MAPPING_POOLED;
	}
	if (inode || shared)
		return VB_MAPPING_FILE;
	return !*name || !strcmp(name, "[heap]") ? VB_MAPPING_ANONYMOUS : VB_MAPPING_SPECIAL;
}

static void classify(struct vb_mapping *mapping, dev_t device, uint64_t inode, const char *name)
{
	mapping->file = vb_mix(vb_mix(device) + inode);
	mapping->kind = kind_of(mapping->shared, inode, name);
	mapping->io_ring = starts_with(name, "/[aio]") || starts_with(name, VB_IO_URING_NAME);
}

static bool query_next(struct vb_mapping_walk *walk, struct vb_mapping *mapping)
{
	struct query query = { .size = sizeof(query),
			       .flags = QUERY_THIS_OR_NEXT | (walk->only_shared ? QUERY_SHARED : 0),
			       .address = walk->left.start,
			       .name_size = sizeof(walk->text),
			       .name = (uintptr_t)walk->text };

	walk->text[0] = '\0';
	if (syscall(SYS_ioctl, (long)walk->fd, QUERY_MAPPING, &query))
		return false;
	mapping->whole = (struct vb_range){ query.start, query.end };
	mapping->position = query.position;
	mapping->protection = (int)(query.permissions & QUERY_PROTECTION);
	mapping->shared = query.permissions & QUERY_SHARED;
	classify(mapping, makedev(query.major, query.minor), query.inode, walk->text);
	return true;
}

static char *next_line(struct vb_mapping_walk *walk)
{
	for (;;) {
		char *line = walk->text + walk->used;
		size_t waiting = walk->filled - walk->used;
		char *end = memchr(line, '\n', waiting);

		if (end) {
			*end = '\0';
			walk->used += (size_t)(end - line) + 1;
			return line;
		}
		memmove(walk->text, line, waiting);

		ssize_t got = read(walk->fd, walk->text + waiting, sizeof(walk->text) - waiting);

		if (got <= 0)
			return NULL;
		walk->used = 0;
		walk->filled = waiting + (size_t)got;
	}
}

/* Reads "start-end rwxp position major:minor inode name". False for any other line. */
static bool parse(char *line, struct vb_mapping *mapping)
{
	char *at;
	uint64_t start = strtoull(line, &at, 16);

	if (*at != '-')
		return false;
	mapping->whole = (struct vb_range){ start, strtoull(at + 1, &at, 16) };
	mapping->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
			      (at[3] == 'x' ? PROT_EXEC : 0);
	mapping->shared = at[4] == 's';
	mapping->position = strtoull(at + 5, &at, 16);

	unsigned major = (unsigned)strtoul(at, &at, 16);
	unsigned minor = (unsigned)strtoul(at + 1, &at, 16);
	uint64_t inode = strtoull(at, &at, 10);

	classify(mapping, makedev(major, minor), inode, at + strspn(at, " "));
	return true;
}

static bool read_next(struct vb_mapping_walk *walk, struct vb_mapping *mapping)
{
	for (char *line; (line = next_line(walk));) {
		if (parse(line, mapping) && mapping->whole.end > walk->left.start &&
		    (mapping->shared || !walk->only_shared))
			return true;
	}
	return false;
}

void vb_mappings_walk_file(struct vb_mapping_walk *walk, int fd, struct vb_range range)
{
	walk->left = range;
	walk->fd = fd;
	walk->as_text = !quick;
	walk->only_shared = false;
	walk->used = walk->filled = 0;
	if (walk->as_text)
		lseek(fd, 0, SEEK_SET);
}

void vb_mappings_walk(struct vb_mapping_walk *walk, struct vb_range range)
{
	vb_mappings_walk_file(walk, own_fd(), range);
}

void vb_mappings_walk_shared(struct vb_mapping_walk *walk)
{
	vb_mappings_walk(walk, VB_ALL_ADDRESSES);
	walk->only_shared = true;
}

bool vb_mappings_next(struct vb_mapping_walk *walk, struct vb_mapping *mapping)
{
	if (!vb_range_size(walk->left) ||
	    !(walk->as_text ? read_next(walk, mapping) : query_next(walk, mapping)))
		return false;
	mapping->range = vb_range_common(mapping->whole, walk->left);
	mapping->position += mapping->range.start - mapping->whole.start;
	walk->left.start = mapping->whole.end;
	return vb_range_size(mapping->range);
}

bool vb_mapping_at(struct vb_range range, struct vb_mapping *mapping)
{
	struct vb_mapping_walk walk;

	vb_mappings_walk(&walk, range);
	return vb_mappings_next(&walk, mapping) && mapping->range.start == range.start;
}

void vb_mappings_expect_advice(void)
{
	advice_given = true;
}

unsigned vb_mappings_advice(struct vb_range range)
{
	int fd = advice_given ? vb_proc_open("/proc/thread-self/smaps") : -1;
	struct vb_mapping mapping = { 0 };
	struct vb_mapping_walk walk;
	unsigned advice = 0;

	if (fd < 0)
		return 0;
	vb_mappings_walk_file(&walk, fd, range);
	for (char *line; mapping.whole.start < range.end && (line = next_line(&walk));) {
		if (!parse(line, &mapping) && mapping.whole.end > range.start &&
		    starts_with(line, "VmFlags:"))
			advice |= (strstr(line, " dc") ? VB_ADVICE_DONTFORK : 0) |
				  (strstr(line, " dd") ? VB_ADVICE_DONTDUMP : 0) |
				  (strstr(line, " wf") ? VB_ADVICE_WIPEONFORK : 0);
	}
	close(fd);
	return advice;
}
