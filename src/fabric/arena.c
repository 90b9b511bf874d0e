/* Creates, imports and maps arenas, the files that hold each context's objects. */
#include "fabric/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "fabric/lock.h"
#include "fabric/shortage.h"
#include "fabric/sparse.h"

struct vb_arena_mapping vb_arena_mappings[VB_MAX_ARENAS];

static struct vb_mutex mapping_mutex = VB_MUTEX(VB_RANK_ARENAS);

void vb_arena_file(uint32_t slot, char name[VB_FILE_NAME_MAX])
{
	snprintf(name, VB_FILE_NAME_MAX, VB_ARENA_FILE_PREFIX "%u", slot);
}

static int open_file(uint32_t slot)
{
	char name[VB_FILE_NAME_MAX];

	vb_arena_file(slot, name);
	return openat(vb_fabric_dir(), name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
}

/* Something to do to a range of an arena's file. */
struct file_task {
	bool (*run)(struct file_task *task, int fd);
	uint32_t slot;
	uint64_t offset, size;
	void *place;
	bool done;
};

static void run_by_name(void *argument)
{
	struct file_task *task = argument;
	int fd = open_file(task->slot);

	if (fd < 0)
		return;
	task->done = task->run(task, fd);

	int err = errno;

	close(fd);
	errno = err;
}

/* With the mutex. Never uses `cmd_fd`: a mapping of that would keep the arena alive. */
static bool run_on_file(struct file_task *task)
{
	int cancel_state;

	/*
	 * Posters come here and must not be cancelled. Raw calls will not do: ThreadSanitizer would
	 * see the descriptor mapped but not closed, and take its next user for a race.
	 */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

	int fd = vb_descriptor_number(vb_arena_mappings[task->slot].file);

	if (fd >= 0) {
		task->done = task->run(task, fd);
	} else {
		run_by_name(task);
		if (!task->done && errno == EMFILE && !vb_run_aside(run_by_name, task))
			errno = EMFILE;
	}
	pthread_setcancelstate(cancel_state, NULL);
	return task->done;
}

static bool map_range(struct file_task *task, int fd)
{
	task->place = vb_map_sparse(fd, task->offset, task->size, task->place);
	return task->place;
}

static bool reserve_range(struct file_task *task, int fd)
{
	return !vb_file_reserve_or_explain(fd, task->offset, task->size);
}

static bool discard_range(struct file_task *task, int fd)
{
	return !fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)task->offset,
			  (off_t)task->size);
}

static bool change_storage(bool (*run)(struct file_task *task, int fd),
			   const struct vb_arena *arena, uint64_t offset, uint64_t size)
{
	struct file_task task = {
		.run = run, .slot = vb_arena_slot(arena), .offset = offset, .size = size
	};

	vb_mutex_lock(&mapping_mutex);
	run_on_file(&task);
	vb_mutex_unlock(&mapping_mutex);
	return task.done;
}

bool vb_arena_reserve(const struct vb_arena *arena, uint64_t offset, uint64_t size)
{
	return change_storage(reserve_range, arena, offset, size);
}

bool vb_arena_discard(const struct vb_arena *arena, uint64_t offset, uint64_t size)
{
	return change_storage(discard_range, arena, offset, size);
}

static size_t segment_size(unsigned segment)
{
	return vb_segment_end(segment) - vb_segment_start(segment);
}

static void set_shifts(struct vb_arena_view *view, unsigned segment, uintptr_t shift)
{
	for (uint64_t at = vb_segment_start(segment); at < vb_segment_end(segment);
	     at += VB_ARENA_GRANULE)
		atomic_store(&view->shifts[at / VB_ARENA_GRANULE], shift);
}

/* With the mutex. */
static bool map_segment(struct vb_arena_view *view, uint32_t slot, unsigned segment)
{
	struct file_task task = { .run = map_range,
				  .slot = slot,
				  .offset = vb_segment_start(segment),
				  .size = segment_size(segment),
				  .place = view->places[segment] };

	if (!run_on_file(&task)) {
		if (errno == ENOMEM)
			vb_note_reason("this process has no address space for %zu MiB more of a "
				       "context's queues; raise ulimit -v",
				       segment_size(segment) >> 20);
		return false;
	}
	view->places[segment] = task.place;
	if (segment) {
		set_shifts(view, segment, (uintptr_t)task.place - task.offset);
		atomic_fetch_or(&view->segments, 1U << segment);
	}
	return true;
}

VB_COLD bool vb_arena_map_segments(const struct vb_arena *arena, uint32_t segments)
{
	struct vb_arena_view *view = vb_arena_view(arena);
	bool mapped = true;

	if (!(segments & ~atomic_load(&view->segments)))
		return true;
	vb_mutex_lock(&mapping_mutex);
	for (unsigned segment = 1; mapped && segment < VB_ARENA_SEGMENTS; segment++) {
		if ((segments & ~view->segments) >> segment & 1)
			mapped = map_segment(view, vb_arena_slot(arena), segment);
	}
	vb_mutex_unlock(&mapping_mutex);
	return mapped;
}

uintptr_t vb_arena_await_segment(const struct vb_arena *arena, vb_ref ref)
{
	unsigned segment = 1, rounds = 0;

	while (ref >= vb_segment_end(segment))
		segment++;
	while (!vb_arena_map_segments(arena, 1U << segment)) {
		vb_shortage_note(VB_NEED_QUEUES, errno);
		vb_back_off(&rounds);
	}
	return vb_arena_view(arena)->shifts[ref / VB_ARENA_GRANULE];
}

vb_ref vb_arena_search(const struct vb_arena *arena, const void *object)
{
	const struct vb_arena_view *view = vb_arena_view(arena);

	for (uint32_t left = view->segments; left; left &= left - 1) {
		unsigned segment = (unsigned)__builtin_ctz(left);
		uintptr_t offset = (uintptr_t)object - (uintptr_t)view->places[segment];

		if (offset < segment_size(segment))
			return (vb_ref)(vb_segment_start(segment) + offset);
	}
	return 0;
}

bool vb_arena_add_segment(struct vb_arena *arena, unsigned segment)
{
	uint32_t bit = segment ? 1U << segment : 0;

	if (!vb_arena_map_segments(arena, bit))
		return false;
	if (bit & ~atomic_load(&arena->segments))
		atomic_fetch_or(&arena->segments, bit);
	return true;
}

/*
 * The size is an odd number of pages, so that the arenas' first pages do not all compete for one
 * set of the TLB.
 */
static size_t view_size(void)
{
	return vb_round_up(sizeof(struct vb_arena_view), (size_t)getpagesize());
}

/* A view, and room above it for the first segment. */
static struct vb_arena *make_place(void)
{
	char *pages = mmap(NULL, view_size() + VB_ARENA_GRANULE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (pages == MAP_FAILED)
		return NULL;

	struct vb_arena *base = (struct vb_arena *)(void *)(pages + view_size());

	vb_arena_view(base)->places[0] = (char *)base;
	return base;
}

/* With the mutex. */
static bool map_generation(struct vb_arena_mapping *mapping, uint32_t slot, uint32_t id)
{
	if (!mapping->base && !(mapping->base = make_place()))
		return false;

	struct vb_arena_view *view = vb_arena_view(mapping->base);

	for (uint32_t old = atomic_exchange(&view->segments, 0); old; old &= old - 1)
		set_shifts(view, (unsigned)__builtin_ctz(old), 0);
	/* A program that closes `cmd_fd` itself lets the arena go while its context is open. */
	vb_descriptor_close(&mapping->file);
	if (!map_segment(view, slot, 0))
		return false;
	atomic_store(&mapping->id, id);
	return true;
}

struct vb_arena *vb_arena_map(uint32_t slot)
{
	struct vb_arena_mapping *mapping = &vb_arena_mappings[slot];
	uint32_t id = atomic_load(&vb_fabric->arenas[slot].id);

	vb_mutex_lock(&mapping_mutex);

	bool mapped = atomic_load(&mapping->id) == id || map_generation(mapping, slot, id);

	vb_mutex_unlock(&mapping_mutex);
	return mapped && vb_arena_follow(mapping->base) ? mapping->base : NULL;
}

void vb_arenas_unmap_all(void)
{
	vb_mutex_lock(&mapping_mutex);
	for (uint32_t slot = 0; slot < VB_MAX_ARENAS; slot++) {
		struct vb_arena_mapping *mapping = &vb_arena_mappings[slot];

		if (!mapping->base)
			continue;
		for (unsigned segment = 1; segment < VB_ARENA_SEGMENTS; segment++) {
			char *place = vb_arena_view(mapping->base)->places[segment];

			if (place)
				munmap(place, segment_size(segment));
		}
		munmap((char *)mapping->base - view_size(), view_size() + VB_ARENA_GRANULE);
		vb_descriptor_close(&mapping->file);
		mapping->id = mapping->contexts = 0;
		mapping->base = NULL;
	}
	vb_mutex_unlock(&mapping_mutex);
}

/* The kept descriptor lets the arena grow at the descriptor limit, and while the process exits. */
static void add_context(uint32_t slot)
{
	struct vb_arena_mapping *mapping = &vb_arena_mappings[slot];

	vb_mutex_lock(&mapping_mutex);
	mapping->contexts++;
	if (!vb_descriptor_is_set(mapping->file))
		mapping->file = vb_descriptor_keep(open_file(slot));
	vb_mutex_unlock(&mapping_mutex);
}

static void remove_context(uint32_t slot)
{
	struct vb_arena_mapping *mapping = &vb_arena_mappings[slot];

	vb_mutex_lock(&mapping_mutex);
	if (!--mapping->contexts)
		vb_descriptor_close(&mapping->file);
	vb_mutex_unlock(&mapping_mutex);
}

void vb_arena_outdate(uint32_t slot)
{
	_Atomic uint32_t *id = &vb_fabric->arenas[slot].id;
	/* An id is never 0, because that marks an unmapped slot. */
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
	if (vb_file_reserve_or_explain(fd, 0, VB_ARENA_FIRST_BYTES))
		return ENOMEM;
	*arena = vb_arena_map(slot);
	if (!*arena)
		return errno;
	(*arena)->fabric_instance = vb_fabric->instance;
	(*arena)->id = atomic_load(&vb_fabric->arenas[slot].id);
	add_context(slot);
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
	*fd = vb_fabric_create_file(name);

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
	if (!*arena)
		return errno;
	add_context(vb_arena_slot(&header));
	return 0;
}

int vb_arena_hold(const struct vb_arena *arena)
{
	int fd = open_file(vb_arena_slot(arena));

	if (fd < 0 || vb_file_hold(fd))
		return fd;
	close(fd);
	return -1;
}

void vb_arena_close(uint32_t slot, int fd, bool created)
{
	if (fd >= 0)
		close(fd);
	remove_context(slot);
	if (created)
		vb_lock_release(&vb_fabric->arenas[slot].keeper);
}

static void lock_mappings(void)
{
	vb_mutex_lock(&mapping_mutex);
}

static void unlock_mappings(void)
{
	vb_mutex_unlock(&mapping_mutex);
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_ARENA,
			      &(struct vb_lifecycle_hooks){ lock_mappings, unlock_mappings,
							    unlock_mappings, NULL });
}
