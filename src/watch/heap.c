/*
 * Sees the pages that libc's allocator gives back. Its own munmap() and brk() pass the shim by.
 * Other allocators' calls do not, so those are left alone.
 */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check/registrations.h"
#include "check/unmaps.h"
#include "memory/hooks.h"
#include "shim/next.h"

static void (*_Atomic next_free)(void *);
static void *(*_Atomic next_realloc)(void *, size_t);
static atomic_bool is_libc;
static VB_THREAD_LOCAL bool is_inside;

/* dlsym() may free its last error message, which is then leaked. */
__attribute__((constructor)) static void find_next(void)
{
	Dl_info ours, libc;

	if (is_inside || next_free)
		return;
	is_inside = true;
	next_realloc = vb_next_or("realloc", NULL);

	void *found = vb_next_or("free", NULL);

	is_libc = dladdr(found, &ours) && dladdr(vb_next_or("gnu_get_libc_version", NULL), &libc) &&
		  ours.dli_fbase == libc.dli_fbase;
	next_free = found;
	is_inside = false;
}

struct release {
	uint64_t mark; /* 0 if nothing need be watched */
	uintptr_t start, end, heap_end;
};

static struct release before_release(void *block)
{
	uint64_t mark = block && is_libc && !is_inside ? verbena_registration_mark() : 0;

	if (!mark)
		return (struct release){ 0 };
	return (struct release){ mark, (uintptr_t)block,
				 (uintptr_t)block + malloc_usable_size(block), (uintptr_t)sbrk(0) };
}

static void note_loss(uint64_t mark, uintptr_t start, uintptr_t end)
{
	if (start >= end || !verbena_note_lost_pages(mark, start, end - start, false))
		return;
	is_inside = true;
	verbena_note_unmap((void *)start, end - start);
	/* For peers. Another thread may by now be registering new pages at this address. */
	if (verbena_registration_mark() == mark)
		verbena_after_replacing((void *)start, end - start);
	is_inside = false;
}

/* `kept` is how much of the block the program still has. */
static void after_release(const struct release *release, size_t kept)
{
	uintptr_t page = (uintptr_t)getpagesize();
	uintptr_t first = (release->start + (kept ? kept + page - 1 : 0)) / page * page;
	int saved_errno = errno;

	/* A block that has a mapping of its own fills most of a page at least. */
	if (release->end - release->start > page / 2 && first < release->end &&
	    syscall(SYS_msync, first, page, MS_ASYNC) && errno == ENOMEM)
		note_loss(release->mark, first, release->end);
	note_loss(release->mark, ((uintptr_t)sbrk(0) + page - 1) / page * page, release->heap_end);
	errno = saved_errno;
}

VB_EXPORT void free(void *block)
{
	if (!next_free)
		find_next();
	if (!next_free)
		return;

	struct release release = before_release(block);

	next_free(block);
	if (release.mark)
		after_release(&release, 0);
}

VB_EXPORT void *realloc(void *block, size_t size)
{
	if (!next_realloc)
		find_next();

	struct release release = before_release(block);
	void *result = next_realloc(block, size);

	if (release.mark && (result || !size))
		after_release(&release, (uintptr_t)result == release.start ? size : 0);
	return result;
}
