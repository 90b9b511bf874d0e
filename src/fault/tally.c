/* Counts the calls that a program makes, for `verbena sweep`. */
#include "fault/tally.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/handover.h"
#include "fabric/sparse.h"

static struct vb_tally *shared;
static _Atomic uint64_t own[VB_CALLS];

bool vb_tally_open(void)
{
	const char *path = getenv(VB_TALLY_VARIABLE);
	int fd = path ? vb_handover_open(path, O_RDWR, 0) : -1;

	if (fd < 0)
		return false;
	if (lseek(fd, 0, SEEK_END) == sizeof(*shared))
		shared = vb_map_sparse(fd, 0, sizeof(*shared), NULL);
	close(fd);
	return shared;
}

void vb_tally_count(enum vb_call call)
{
	if (!shared)
		return;

	uint64_t count = ++own[call];
	uint64_t most = shared->most[call];

	while (most < count && !atomic_compare_exchange_weak(&shared->most[call], &most, count))
		;
}
