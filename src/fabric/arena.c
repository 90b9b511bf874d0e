#include "fabric/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/fork.h"
#include "fabric/lock.h"

/* A few pages more, or the starts of all arenas would compete for one set of the TLB. */
#define MAPPED_SIZE (VB_ARENA_SIZE + 9 * (size_t)getpagesize())

struct vb_arena_mapping vb_arena_mappings[VB_MAX_ARENAS];

static pthread_mutex_t mapping_mutex = PTHREAD_MUTEX_INITIALIZER;

void vb_arena_file(uint32_t slot, char name[VB_FILE_NAME_MAX])
{
	snprintf(name, VB_FILE_NAME_MAX, VB_ARENA_FILE_PREFIX "%u", slot);
}

/* With a descriptor of its own: a mapping of `cmd_fd` would keep the arena alive. */
static struct vb_arena *map_file(uint32_t slot, struct vb_arena *replacing)
{
	char name[VB_FILE_NAME_MAX];
	int cancel_state;

	vb_arena_file(slot, name);

	/*
	 * Posters come here and must not be cancelled. Raw calls will not do: ThreadSanitizer would
	 * see the descriptor mapped but not closed, and take its next user for a race.
	 */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

	int fd = openat(vb_fabric_dir(), name, O_RDWR | O_CLOEXEC);
	struct vb_arena *base = fd < 0 ? NULL : vb_fabric_map(fd, MAPPED_SIZE, replacing);

	if (fd >= 0)
		close(fd);
	pthread_setcancelstate(cancel_state, NULL);
	return base;
}

struct vb_arena *vb_arena_map(uint32_t slot)
{
	struct vb_arena_mapping *mapping = &vb_arena_mappings[slot];
	uint32_t id = atomic_load(&vb_fabric->arenas[slot].id);

	pthread_mutex_lock(&mapping_mutex);

	struct vb_arena *base = mapping->base;

	if (atomic_load(&mapping->id) != id && (base = map_file(slot, base))) {
		mapping->base = base;
		atomic_store(&mapping->id, id);
	}
	pthread_mutex_unlock(&mapping_mutex);
	return base;
}

void vb_arena_outdate(uint32_t slot)
{
	_Atomic uint32_t *id = &vb_fabric->arenas[slot].id;
	/* Never 0, which is what an unmapped slot has. */
	uint32_t generation = atomic_load(id) / VB_MAX_ARENAS % (UINT32_MAX / VB_MAX_ARENAS) + 1;

	atomic_store(id, generation * VB_MAX_ARENAS + slot);
}

/* Returns the slot with its `keeper` lock held, or VB_MAX_ARENAS. */
static uint32_t claim_slot(void)
{
	for (uint32_t slot = 0; slot < VB_MAX_ARENAS; slot++) {
		struct vb_arena_slot *place = &vb_fabric->arenas[slot];

		if (!vb_fabric_extend(&vb_fabric->arena_count, slot + 1, vb_fabric->arenas,
				      sizeof(*place)))
			return VB_MAX_ARENAS;
		if (atomic_load(&place->in_use) || vb_lock_try(&place->keeper) == VB_LOCK_BUSY)
			continue;
		if (!atomic_exchange(&place->in_use, true)) {
			vb_arena_outdate(slot);
			return slot;
		}
		vb_lock_release(&place->keeper);
	}
	return vb_refuse(VB_MAX_ARENAS, "a fabric holds at most %d contexts", VB_MAX_ARENAS);
}

static int fill_file(uint32_t slot, int fd, struct vb_arena **arena)
{
	if (!vb_file_hold(fd))
		return errno;
	if (vb_file_reserve(fd, 0, VB_ARENA_FIRST_BYTES))
		return ENOMEM;
	*arena = vb_arena_map(slot);
	if (!*arena)
		return errno;
	**arena =
		(struct vb_arena){ vb_fabric->instance, atomic_load(&vb_fabric->arenas[slot].id) };
	return 0;
}

int vb_arena_create(struct vb_arena **arena, int *fd)
{
	char name[VB_FILE_NAME_MAX];
	uint32_t slot = claim_slot();

	if (slot == VB_MAX_ARENAS)
		return ENOMEM;
	vb_arena_file(slot, name);
	/* A dying thread may have finished creating the file after its slot was reclaimed. */
	unlinkat(vb_fabric_dir(), name, 0);
	*fd = openat(vb_fabric_dir(), name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
		     S_IRUSR | S_IWUSR);

	int err = *fd < 0 ? errno : fill_file(slot, *fd, arena);

	if (err) {
		/* The reaper frees the slot and the file. */
		if (*fd >= 0)
			close(*fd);
		vb_lock_release(&vb_fabric->arenas[slot].keeper);
	}
	return err == ENOSPC ? ENOMEM : err;
}

int vb_arena_import(int fd, struct vb_arena **arena)
{
	char name[VB_FILE_NAME_MAX];
	struct stat given, ours;
	struct vb_arena header;

	if (fstat(fd, &given))
		return errno;
	if (!S_ISREG(given.st_mode) || pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    header.fabric_instance != vb_fabric->instance)
		return EINVAL;
	vb_arena_file(vb_arena_slot(&header), name);
	if (fstatat(vb_fabric_dir(), name, &ours, 0) || ours.st_dev != given.st_dev ||
	    ours.st_ino != given.st_ino)
		return EINVAL;
	/* A descriptor reopened through /proc has no lock of its own yet. */
	if (!vb_file_hold(fd))
		return errno;
	*arena = vb_arena_get(vb_arena_slot(&header));
	return *arena ? 0 : errno;
}

int vb_arena_hold(const struct vb_arena *arena)
{
	char name[VB_FILE_NAME_MAX];

	vb_arena_file(vb_arena_slot(arena), name);

	int fd = openat(vb_fabric_dir(), name, O_RDWR | O_CLOEXEC);

	if (fd < 0 || vb_file_hold(fd))
		return fd;
	close(fd);
	return -1;
}

void vb_arena_close(struct vb_arena *arena, int fd, bool created)
{
	uint32_t slot = vb_arena_slot(arena);

	close(fd);
	if (created)
		vb_lock_release(&vb_fabric->arenas[slot].keeper);
}

static void lock_mappings(void)
{
	pthread_mutex_lock(&mapping_mutex);
}

static void unlock_mappings(void)
{
	pthread_mutex_unlock(&mapping_mutex);
}

__attribute__((constructor)) static void handle_forks(void)
{
	vb_fork_register(VB_FORK_ARENA, &(struct vb_fork_hooks){ lock_mappings, unlock_mappings,
								 unlock_mappings, NULL });
}
