/* Maps sparse files so that mlockall(), core dumps and leak scans do not fill their holes. */
#include "fabric/sparse.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * After mlockall(MCL_FUTURE), the kernel would fill a mapping that was accessible from the start.
 */
static void *map_unlocked(int fd, uint64_t offset, size_t size, void *place)
{
	void *base = mmap(place, size, PROT_NONE,
			  MAP_SHARED | MAP_NORESERVE | (place ? MAP_FIXED : 0), fd, (off_t)offset);

	if (base != MAP_FAILED)
		syscall(SYS_munlock, base, size);
	return base;
}

/* A mapping counts against RLIMIT_MEMLOCK until it is unlocked, so this one starts as a page. */
static void *grow_unlocked(int fd, uint64_t offset, size_t size)
{
	size_t page_size = (size_t)getpagesize();
	void *page = map_unlocked(fd, offset, page_size, NULL);
	void *base = page == MAP_FAILED ? page : mremap(page, page_size, size, MREMAP_MAYMOVE);

	if (base == MAP_FAILED && page != MAP_FAILED)
		munmap(page, page_size);
	return base;
}

void *vb_map_sparse(int fd, uint64_t offset, size_t size, void *place)
{
	void *base = map_unlocked(fd, offset, size, place);

	if (base == MAP_FAILED && errno == EAGAIN && !place)
		base = grow_unlocked(fd, offset, size);
	if (base == MAP_FAILED)
		return NULL;
	syscall(SYS_madvise, base, size, MADV_DONTDUMP);
	/*
	 * On Linux, PROT_WRITE lets us read too. Valgrind's leak scan reads every word of a mapping
	 * that also has PROT_READ, which fills its holes and raises SIGBUS past the file's end.
	 */
	if (!syscall(SYS_mprotect, base, size, (long)PROT_WRITE))
		return base;
	if (!place)
		munmap(base, size);
	return NULL;
}
