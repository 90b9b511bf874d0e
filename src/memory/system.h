/*
 * Memory calls that go straight to the kernel. Through libc, the hooks of UCX and libfabric would
 * take our remapping for the program's, and a sanitizer would check bytes that we only carry.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

#define VB_READ_WRITE (PROT_READ | PROT_WRITE)
#define VB_UNCHECKED __attribute__((no_sanitize("address", "thread")))

/* Addresses from `start` up to, but without, `end`. */
struct vb_range {
	uint64_t start, end;
};

static inline uint64_t vb_range_size(struct vb_range range)
{
	return range.end > range.start ? range.end - range.start : 0;
}

static inline struct vb_range vb_range_common(struct vb_range a, struct vb_range b)
{
	return (struct vb_range){ VB_MAX(a.start, b.start), VB_MIN(a.end, b.end) };
}

static inline bool vb_range_has(struct vb_range range, uint64_t address)
{
	return address >= range.start && address < range.end;
}

static inline uint64_t vb_page_size(void)
{
	return (uint64_t)getpagesize();
}

static inline uint64_t vb_page_floor(uint64_t address)
{
	return address & ~(vb_page_size() - 1);
}

/* Every page that the bytes touch, short of the last page of the address space. */
static inline struct vb_range vb_pages_around(uint64_t address, uint64_t length)
{
	uint64_t top = vb_page_floor(UINT64_MAX);
	uint64_t end = address < top && length < top - address ? address + length : top;

	return (struct vb_range){ vb_page_floor(address), vb_round_up(end, vb_page_size()) };
}

static inline void *vb_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address;
}

/* Returns the address, or 0. */
static inline uint64_t vb_map(uint64_t at, uint64_t size, int protection, int flags, int fd,
			      uint64_t position)
{
	long address =
		syscall(SYS_mmap, at, size, (long)protection, (long)flags, (long)fd, position);

	return address == -1 ? 0 : (uint64_t)address;
}

static inline uint64_t vb_map_zeros(uint64_t size)
{
	return vb_map(0, size, VB_READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static inline bool vb_replace_with_zeros(struct vb_range range, int protection)
{
	return vb_map(range.start, vb_range_size(range), protection,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static inline void vb_unmap(uint64_t address, uint64_t size)
{
	syscall(SYS_munmap, address, size);
}

static inline bool vb_relocate(uint64_t from, uint64_t to, uint64_t size)
{
	return syscall(SYS_mremap, from, size, size, (long)(MREMAP_MAYMOVE | MREMAP_FIXED), to) !=
	       -1;
}

/* Maps the pages of a shared mapping a second time. Returns 0 for a private one. */
static inline uint64_t vb_map_again(struct vb_range range)
{
	long address =
		syscall(SYS_mremap, range.start, 0L, vb_range_size(range), (long)MREMAP_MAYMOVE);

	return address == -1 ? 0 : (uint64_t)address;
}

static inline bool vb_advise(struct vb_range range, int advice)
{
	return !syscall(SYS_madvise, range.start, vb_range_size(range), (long)advice);
}

/* Also true if part of the range is unmapped. */
static inline bool vb_is_locked(struct vb_range range)
{
	return syscall(SYS_msync, range.start, vb_range_size(range), (long)MS_INVALIDATE) != 0;
}

VB_UNCHECKED static inline bool vb_is_zero_page(uint64_t page, uint64_t page_size)
{
	const uint64_t *words = vb_pointer(page);

	for (size_t i = 0; i < page_size / sizeof(*words); i += 4) {
		if (words[i] | words[i + 1] | words[i + 2] | words[i + 3])
			return false;
	}
	return true;
}

/* Reads or writes all of `length` at a position in a file, or fails. */
static inline bool vb_file_transfer(int fd, uint64_t position, uint64_t address, uint64_t length,
				    bool writing)
{
	while (length) {
		long done = syscall(writing ? SYS_pwrite64 : SYS_pread64, (long)fd, address, length,
				    position);

		if (done <= 0)
			return false;
		position += (uint64_t)done;
		address += (uint64_t)done;
		length -= (uint64_t)done;
	}
	return true;
}

static inline void vb_close(int *fd)
{
	int error = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = error;
}
