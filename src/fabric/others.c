/* Searching the files of this machine's other fabrics for a QP or a listener. */
#include "fabric/others.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "fabric/hardware.h"
#include "fabric/numbers.h"

enum {
	/* Other users can make any number of directories. */
	MOST_VISITS = 4096,
	MOST_PLACES = 64
};

struct search {
	/* The process that has the thing in the fabric whose file is `fd`, or 0. */
	vb_pid (*look)(const struct search *search, int fd);
	uint32_t qpn;
	struct vb_node_key node;
	const struct vb_port_name *port;

	uid_t own_user;
	unsigned visits, place_count;
	struct vb_file_id places[MOST_PLACES];

	bool lacked_descriptors;

	bool found, is_in_our_place;
	char fabric[VB_MAX_FABRIC_NAME + 1];
	uid_t user;
	struct vb_identity holder;

	unsigned closed_places;
	uid_t closed_user;
};

/* Raw calls, because the shim and the sanitizers must not see those of a thread set aside. */
static int open_at(struct search *search, int directory, const char *name, int flags)
{
	int fd = (int)syscall(SYS_openat, directory, name,
			      flags | O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	search->lacked_descriptors |= fd < 0 && errno == EMFILE;
	return fd;
}

static void close_if_open(int fd)
{
	if (fd >= 0)
		syscall(SYS_close, fd);
}

static bool read_at(int fd, size_t offset, void *value, size_t size)
{
	return syscall(SYS_pread64, fd, value, size, offset) == (long)size;
}

#define READ(fd, field, value) \
	read_at(fd, offsetof(struct vb_fabric, field), value, sizeof(*(value)))

static bool read_process(int fd, vb_pid id, struct vb_process *process)
{
	return id &&
	       read_at(fd,
		       offsetof(struct vb_fabric, processes) + VB_PID_SLOT(id) * sizeof(*process),
		       process, sizeof(*process)) &&
	       process->life >> 32 == id && (process->life & FUTEX_TID_MASK);
}

static vb_pid look_for_qp(const struct search *search, int fd)
{
	uint64_t instance, entry;
	struct vb_arena_slot arena;

	if (!READ(fd, instance, &instance))
		return 0;

	uint32_t ordinal = (search->qpn - vb_table_origin(VB_TABLE_QP, instance)) & VB_NUMBER_MASK;
	uint32_t slot = ordinal & vb_table_slot_mask(VB_TABLE_QP);

	if (!read_at(fd, offsetof(struct vb_fabric, numbers[VB_TABLE_QP]) + slot * sizeof(entry),
		     &entry, sizeof(entry)) ||
	    !(entry & VB_ENTRY_LIVE) || vb_entry_ordinal(VB_TABLE_QP, slot, entry) != ordinal ||
	    !read_at(fd, offsetof(struct vb_fabric, arenas) + vb_entry_arena(entry) * sizeof(arena),
		     &arena, sizeof(arena)))
		return 0;
	return arena.keeper.holder;
}

/* Each fabric has its own ids for nodes, so only their keys can be compared. */
static bool is_wanted_node(const struct search *search, int fd, uint32_t id)
{
	struct vb_node_key key;

	return read_at(fd, offsetof(struct vb_fabric, nodes) + id * sizeof(struct vb_node_record),
		       &key, sizeof(key)) &&
	       !memcmp(&key, &search->node, sizeof(key));
}

static vb_pid look_for_listener(const struct search *search, int fd)
{
	struct vb_port bucket[VB_PORT_WAYS];
	struct vb_process process;

	if (!read_at(fd,
		     offsetof(struct vb_fabric, ports) +
			     search->port->port % VB_PORT_BUCKETS * sizeof(bucket),
		     bucket, sizeof(bucket)))
		return 0;
	for (const struct vb_port *port = bucket; port < bucket + VB_PORT_WAYS; port++) {
		struct vb_port_view view = vb_port_view(port);

		if (view.name.port == search->port->port &&
		    view.name.space == search->port->space &&
		    (view.name.flags & VB_PORT_LISTENING) &&
		    vb_port_covers(&view.name, search->port->address) &&
		    is_wanted_node(search, fd, view.host) && read_process(fd, view.owner, &process))
			return view.owner;
	}
	return 0;
}

static bool is_another_fabric(int fd, struct stat *status)
{
	struct vb_fabric_stamp stamp;
	uint64_t instance;

	return fd >= 0 && !syscall(SYS_fstat, fd, status) && S_ISREG(status->st_mode) &&
	       READ(fd, stamp, &stamp) && !memcmp(&stamp, &vb_fabric->stamp, sizeof(stamp)) &&
	       READ(fd, instance, &instance) && instance != vb_fabric->instance;
}

static void visit_fabric(struct search *search, int place, const char *name)
{
	int directory = open_at(search, place, name, O_PATH | O_DIRECTORY);
	int fd = open_at(search, directory, VB_FABRIC_FILE, 0);
	struct vb_process process;
	struct stat status;

	if (is_another_fabric(fd, &status) &&
	    read_process(fd, search->look(search, fd), &process)) {
		search->found = true;
		search->user = status.st_uid;
		search->holder = process.identity;
		memcpy(search->fabric, name, strnlen(name, VB_MAX_FABRIC_NAME));
	}
	close_if_open(fd);
	close_if_open(directory);
}

static void visit_entries(struct search *search, int directory, const char *prefix,
			  void (*visit)(struct search *search, int directory, const char *name))
{
	_Alignas(struct dirent64) char entries[1024];
	long size;

	while ((size = syscall(SYS_getdents64, directory, entries, sizeof(entries))) > 0) {
		for (long at = 0; at < size;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			if (search->found || search->visits >= MOST_VISITS)
				return;
			if (entry->d_name[0] != '.' &&
			    !strncmp(entry->d_name, prefix, strlen(prefix))) {
				search->visits++;
				visit(search, directory, entry->d_name);
			}
			at += entry->d_reclen;
		}
	}
}

static bool is_new_place(struct search *search, const struct stat *status)
{
	for (unsigned i = 0; i < search->place_count; i++) {
		if (search->places[i].device == status->st_dev &&
		    search->places[i].inode == status->st_ino)
			return false;
	}
	if (search->place_count < MOST_PLACES)
		search->places[search->place_count++] =
			(struct vb_file_id){ status->st_dev, status->st_ino };
	return true;
}

static void visit_place(struct search *search, int parent, const char *name)
{
	struct stat status;

	if (syscall(SYS_newfstatat, parent, name, &status, AT_SYMLINK_NOFOLLOW) ||
	    !S_ISDIR(status.st_mode) || !is_new_place(search, &status))
		return;

	int place = open_at(search, parent, name, O_DIRECTORY);

	if (place >= 0)
		visit_entries(search, place, "", visit_fabric);
	else if (errno == EACCES && status.st_uid != search->own_user && !search->closed_places++)
		search->closed_user = status.st_uid;
	close_if_open(place);
}

/* A user's place is called verbena-UID or verbena-UID.N. */
static void visit_users_place(struct search *search, int shared, const char *name)
{
	const char *rest = strchr(name, '-') + 1;

	if (*rest && !rest[strspn(rest, "0123456789.")])
		visit_place(search, shared, name);
}

static void visit_shared(struct search *search, int parent, const char *path)
{
	int shared = search->found ? -1 : open_at(search, parent, path, O_DIRECTORY);

	if (shared >= 0)
		visit_entries(search, shared, "verbena-", visit_users_place);
	close_if_open(shared);
}

static void run(void *argument)
{
	struct search *search = argument;
	int own = vb_fabric_home();
	struct stat status;

	search->own_user = syscall(SYS_fstat, own, &status) ? geteuid() : status.st_uid;
	visit_place(search, own, "..");
	search->is_in_our_place = search->found;
	visit_shared(search, own, "../..");
	visit_shared(search, AT_FDCWD, "/dev/shm");
}

static bool say(struct vb_phrase *phrase, struct search *search)
{
	const struct search fresh = *search;

	run(search);
	if (!search->found && search->lacked_descriptors) {
		*search = fresh;
		vb_run_aside(run, search);
	}
	if (search->found) {
		vb_say(phrase, "pid %d (%.*s) in fabric '%s'", search->holder.pid,
		       (int)sizeof(search->holder.program), search->holder.program, search->fabric);
		if (search->user != search->own_user)
			vb_say(phrase, " of another user, uid %u; run both ends as one user",
			       search->user);
		else if (search->is_in_our_place)
			vb_say(phrase, "; give both ends the same --fabric");
		else
			vb_say(phrase,
			       " of another directory; give both ends the same VERBENA_DIR");
	} else if (search->closed_places) {
		vb_say(phrase,
		       "; it may be in a fabric of uid %u%s, which this user cannot look into or "
		       "reach",
		       search->closed_user, search->closed_places > 1 ? " or another user" : "");
	}
	return search->found;
}

bool vb_others_say_qp(struct vb_phrase *phrase, uint32_t qpn)
{
	return say(phrase, &(struct search){ .look = look_for_qp, .qpn = qpn });
}

bool vb_others_say_listener(struct vb_phrase *phrase, uint32_t host,
			    const struct vb_port_name *name)
{
	return say(phrase, &(struct search){ .look = look_for_listener,
					     .node = vb_node_record(host)->key,
					     .port = name });
}
