/* The calls with which a program changes its mappings, some of which may be registered. */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check/registrations.h"
#include "check/unmaps.h"
#include "memory/hooks.h"
#include "shim/next.h"

/*
 * Exports `function` as a version of libc's `name` that is not the default. A program's calls bind
 * to it, but dlsym() passes it by. UCX and libfabric patch the code that dlsym() finds: were that
 * ours, we would miss the program's calls, and they would miss those that free() makes.
 */
#define INTERPOSE(name, function) __asm__(".symver " #function ", " #name "@" VB_LIBC_VERSION)

static void *raw_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	return (void *)syscall(SYS_mmap, address, length, (long)protection, (long)flags, (long)fd,
			       offset);
}

static int raw_munmap(void *address, size_t length)
{
	return (int)syscall(SYS_munmap, address, length);
}

static int raw_mprotect(void *address, size_t length, int protection)
{
	return (int)syscall(SYS_mprotect, address, length, (long)protection);
}

static int raw_madvise(void *address, size_t length, int advice)
{
	return (int)syscall(SYS_madvise, address, length, (long)advice);
}

static void *raw_mremap(void *address, size_t old_size, size_t new_size, int flags, ...)
{
	va_list more;

	va_start(more, flags);

	void *new_address = va_arg(more, void *);

	va_end(more);
	return (void *)syscall(SYS_mremap, address, old_size, new_size, (long)flags, new_address);
}

static int raw_shmdt(const void *address)
{
	return (int)syscall(SYS_shmdt, address);
}

/* These start as raw system calls, for callers that come before or during find_next(). */
static __typeof__(raw_mmap) *next_mmap = raw_mmap;
static __typeof__(raw_munmap) *next_munmap = raw_munmap;
static __typeof__(raw_mprotect) *next_mprotect = raw_mprotect;
static __typeof__(raw_madvise) *next_madvise = raw_madvise;
static __typeof__(raw_mremap) *next_mremap = raw_mremap;
static __typeof__(raw_shmdt) *next_shmdt = raw_shmdt;

static atomic_bool looked;

__attribute__((constructor)) static void find_next(void)
{
	if (atomic_exchange(&looked, true))
		return;
	next_mmap = vb_next_or("mmap", raw_mmap);
	next_munmap = vb_next_or("munmap", raw_munmap);
	next_mprotect = vb_next_or("mprotect", raw_mprotect);
	next_madvise = vb_next_or("madvise", raw_madvise);
	next_mremap = vb_next_or("mremap", raw_mremap);
	next_shmdt = vb_next_or("shmdt", raw_shmdt);
}

/*
 * Another library's constructor may run before ours, and test that its hooks see its calls. But the
 * caller may be an allocator, and an older dlsym() allocates.
 */
static void find_next_early(void)
{
	if (__GLIBC_PREREQ(2, 34) && !looked)
		find_next();
}

VB_EXPORT void *verbena_shim_mmap(void *address, size_t length, int protection, int flags, int fd,
				  off_t offset)
{
	find_next_early();
	if (!(flags & MAP_FIXED))
		return next_mmap(address, length, protection, flags, fd, offset);
	verbena_note_unmap(address, length);
	verbena_before_replacing(address, length);

	uint64_t mark = verbena_registration_mark();
	void *result = next_mmap(address, length, protection, flags, fd, offset);

	if (result == MAP_FAILED)
		return result;
	verbena_after_replacing(address, length);
	if (mark)
		verbena_note_lost_pages(mark, (uintptr_t)address, length, false);
	return result;
}

VB_EXPORT int verbena_shim_munmap(void *address, size_t length)
{
	find_next_early();
	verbena_note_unmap(address, length);
	verbena_before_munmap(address, length);

	uint64_t mark = verbena_registration_mark();
	int result = next_munmap(address, length);

	if (mark && !result)
		verbena_note_lost_pages(mark, (uintptr_t)address, length, false);
	return result;
}

VB_EXPORT int verbena_shim_mprotect(void *address, size_t length, int protection)
{
	find_next_early();
	verbena_before_mprotect(address, length, protection);
	return next_mprotect(address, length, protection);
}

VB_EXPORT int verbena_shim_madvise(void *address, size_t length, int advice)
{
	find_next_early();

	uint64_t mark = verbena_registration_mark();
	int result = verbena_madvise(next_madvise, address, length, advice);
	bool is_purge = advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED;

	/* MADV_FREE leaves pinned pages where they are. */
	if (mark && !result && (is_purge || advice == MADV_REMOVE) &&
	    verbena_note_lost_pages(mark, (uintptr_t)address, length, is_purge))
		verbena_note_unmap(address, length);
	return result;
}

VB_EXPORT void *verbena_shim_mremap(void *address, size_t old_size, size_t new_size, int flags, ...)
{
	va_list more;

	find_next_early();
	va_start(more, flags);

	void *new_address = flags & MREMAP_FIXED ? va_arg(more, void *) : NULL;

	va_end(more);
	verbena_note_unmap(address, old_size);
	return verbena_mremap(next_mremap, address, old_size, new_size, flags, new_address);
}

VB_EXPORT int verbena_shim_shmdt(const void *address)
{
	find_next_early();
	verbena_before_shmdt(address);
	return next_shmdt(address);
}

INTERPOSE(mmap, verbena_shim_mmap);
INTERPOSE(munmap, verbena_shim_munmap);
INTERPOSE(mprotect, verbena_shim_mprotect);
INTERPOSE(madvise, verbena_shim_madvise);
INTERPOSE(mremap, verbena_shim_mremap);
INTERPOSE(shmdt, verbena_shim_shmdt);
INTERPOSE(mmap64, verbena_shim_mmap);
