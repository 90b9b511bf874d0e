#include "memory/move.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>

#include "fabric/service.h"
#include "fabric/settings.h"
#include "memory/pool.h"
#include "memory/threads.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

enum {
	STEP = 4 << 20, /* the most that is held twice, and that a writer waits for */
	PAUSE_ATTEMPTS = 8,
};

static struct vb_range first_step(struct vb_range range)
{
	return (struct vb_range){ range.start, VB_MIN(range.end, range.start + STEP) };
}

/* A handler could write to the pages as another thread would. */
static sigset_t block_signals(void)
{
	sigset_t all, previous;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	return previous;
}

/* Faults the pages in without changing them. */
VB_UNCHECKED static bool populate(struct vb_range pages, bool writing)
{
	if (vb_advise(pages, writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return true;
	if (errno != EINVAL)
		return false;
	/* Before Linux 5.14. */
	for (uint64_t page = pages.start; page < pages.end; page += vb_page_size()) {
		volatile atomic_char *byte = vb_pointer(page);

		if (writing)
			atomic_fetch_or(byte, 0);
		else
			(void)atomic_load(byte);
	}
	return true;
}

/* A userfaultfd that nobody reads: a thread that writes to a protected page just waits. */
static int open_barrier(struct vb_range pages)
{
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register watch = { .range = { pages.start, vb_range_size(pages) },
					 .mode = UFFDIO_REGISTER_MODE_WP };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);

	if (fd < 0 && vb_settings()->memory == VB_MEMORY_SHARE)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
	if (fd >= 0 && (ioctl(fd, UFFDIO_API, &api) || ioctl(fd, UFFDIO_REGISTER, &watch)))
		vb_close(&fd);
	return fd;
}

static bool hold_writers(int barrier, struct vb_range pages)
{
	struct uffdio_writeprotect protect = { .range = { pages.start, vb_range_size(pages) },
					       .mode = UFFDIO_WRITEPROTECT_MODE_WP };

	return barrier < 0 || !ioctl(barrier, UFFDIO_WRITEPROTECT, &protect);
}

static void wake_writers(int barrier, struct vb_range pages)
{
	struct uffdio_range range = { pages.start, vb_range_size(pages) };

	if (barrier >= 0)
		ioctl(barrier, UFFDIO_WAKE, &range);
}

VB_UNCHECKED static bool is_zero_page(uint64_t page, uint64_t page_size)
{
	const uint64_t *words = vb_pointer(page);

	for (size_t i = 0; i < page_size / sizeof(*words); i += 4) {
		if (words[i] | words[i + 1] | words[i + 2] | words[i + 3])
			return false;
	}
	return true;
}

/* Pages of zeros stay holes, so untouched memory costs nothing. */
static bool write_to_pool(struct vb_range pages, uint64_t position)
{
	uint64_t page_size = vb_page_size(), run = pages.start;

	for (uint64_t page = pages.start; page <= pages.end; page += page_size) {
		if (page < pages.end && !is_zero_page(page, page_size))
			continue;
		if (!vb_file_transfer(vb_pool_fd(), position + (run - pages.start), run, page - run,
				      true))
			return false;
		run = page + page_size;
	}
	return true;
}

static bool move_step_in(struct vb_range pages, uint64_t position, int barrier)
{
	/* Only a page that is present can be protected. */
	bool moved = populate(pages, false) && hold_writers(barrier, pages) &&
		     write_to_pool(pages, position) &&
		     vb_map(pages.start, vb_range_size(pages), VB_READ_WRITE,
			    MAP_SHARED | MAP_FIXED, vb_pool_fd(), position);

	if (!moved)
		vb_pool_discard(position, vb_range_size(pages));
	wake_writers(barrier, pages);
	return moved;
}

uint64_t vb_move_in(struct vb_range pages, uint64_t mapping_end, uint64_t position)
{
	struct vb_range reach = { pages.start, mapping_end };
	bool alone = vb_threads_alone();
	int barrier = alone ? -1 : open_barrier(pages);
	uint64_t moved = 0;

	if ((alone || (barrier >= 0 && !vb_threads_stack_in(reach))) && !vb_is_locked(pages) &&
	    !vb_mappings_advice(pages)) {
		sigset_t signals = block_signals();

		for (struct vb_range left = pages; vb_range_size(left); left.start += STEP) {
			if (!move_step_in(first_step(left), position + moved, barrier))
				break;
			moved += vb_range_size(first_step(left));
		}
		pthread_sigmask(SIG_SETMASK, &signals, NULL);
	}
	/* This also lifts the protection from pages that did not move. */
	vb_close(&barrier);
	return moved;
}

uint64_t vb_copy_pooled(const struct vb_mapping *mapping)
{
	uint64_t size = vb_range_size(mapping->range);
	uint64_t copy = vb_map_zeros(size);

	if (!copy || vb_pool_read(mapping->position, (struct vb_range){ copy, copy + size }))
		return copy;
	vb_unmap(copy, size);
	return 0;
}

bool vb_replace_pooled(const struct vb_mapping *mapping, uint64_t copy)
{
	uint64_t size = vb_range_size(mapping->range);

	if (!copy)
		return false;
	if (!syscall(SYS_mprotect, copy, size, (long)mapping->protection) &&
	    vb_relocate(copy, mapping->range.start, size))
		return true;
	vb_unmap(copy, size);
	return false;
}

/* While nobody else runs. The result merges with its neighbours, as if nothing had happened. */
static bool refill_in_place(const struct vb_mapping *mapping)
{
	sigset_t signals = block_signals();
	bool replaced = vb_replace_with_zeros(mapping->range, mapping->protection);
	uint64_t position = mapping->position;

	for (struct vb_range left = mapping->range; replaced && vb_range_size(left);
	     left.start += STEP, position += STEP) {
		vb_pool_read(position, first_step(left));
		vb_pool_discard(position, vb_range_size(first_step(left)));
	}
	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	return replaced;
}

/* Safe beside running threads: copy-on-write does the copying. It leaves a remnant. */
static bool remap_privately(const struct vb_mapping *mapping)
{
	uint64_t size = vb_range_size(mapping->range);
	uint64_t shift = mapping->range.start - mapping->position;
	struct vb_range left = { mapping->position, mapping->position + size };

	if (!vb_map(mapping->range.start, size, mapping->protection, MAP_PRIVATE | MAP_FIXED,
		    vb_pool_fd(), mapping->position))
		return false;
	for (struct vb_range data; vb_range_size(data = vb_pool_next_data(left));
	     left.start = data.end) {
		for (struct vb_range rest = data; vb_range_size(rest); rest.start += STEP) {
			struct vb_range step = first_step(rest);

			populate((struct vb_range){ step.start + shift, step.end + shift }, true);
			vb_pool_discard(step.start, vb_range_size(step));
		}
	}
	return true;
}

/* Freed pages can be reused while they are registered, even by the service thread. */
static bool stop_the_world(struct vb_range pages)
{
	if (vb_range_has(pages, (uintptr_t)__builtin_frame_address(0)) || !vb_threads_alone())
		return false;
	for (int attempt = 0; attempt < PAUSE_ATTEMPTS; attempt++) {
		if (vb_service_try_pause())
			return true;
		sched_yield();
	}
	return false;
}

static bool make_private(const struct vb_mapping *mapping)
{
	if (!(mapping->protection & PROT_WRITE))
		return vb_replace_pooled(mapping, vb_copy_pooled(mapping));
	if (!stop_the_world(mapping->range))
		return remap_privately(mapping);

	bool done = refill_in_place(mapping);

	vb_service_resume();
	return done;
}

bool vb_move_out(const struct vb_mapping *mapping)
{
	struct vb_range pages = mapping->range;
	unsigned advice = vb_mappings_advice(pages);
	bool locked = vb_is_locked(pages);

	if (!make_private(mapping))
		return false;
	vb_pool_discard(mapping->position, vb_range_size(pages));
	if (advice & VB_ADVICE_DONTFORK)
		vb_advise(pages, MADV_DONTFORK);
	if (advice & VB_ADVICE_DONTDUMP)
		vb_advise(pages, MADV_DONTDUMP);
	if (locked)
		syscall(SYS_mlock, pages.start, vb_range_size(pages));
	return true;
}
