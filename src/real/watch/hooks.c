/* A real device pins pages by itself, so the memory calls have none of ours to move or restore. */
#include "memory/hooks.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

void verbena_before_munmap(void *address, size_t length)
{
}

void verbena_before_mprotect(void *address, size_t length, int protection)
{
}

void verbena_before_shmdt(const void *address)
{
}

void verbena_before_replacing(void *address, size_t length)
{
}

void verbena_after_replacing(void *address, size_t length)
{
}

int verbena_madvise(vb_madvise_call *next, void *address, size_t length, int advice)
{
	return next(address, length, advice);
}

void *verbena_mremap(vb_mremap_call *next, void *address, size_t old_size, size_t new_size,
		     int flags, void *new_address)
{
	return next(address, old_size, new_size, flags, new_address);
}
