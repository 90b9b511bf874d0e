/* Maps the command's byte, and sets it. */
#include "base/witness.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/handover.h"
#include "base/trace.h"

static atomic_uchar *mark;

bool vb_witness_is_waiting(void)
{
	return mark && !atomic_load_explicit(mark, memory_order_relaxed);
}

void vb_witness_request(void)
{
	if (vb_witness_is_waiting())
		*mark = 1;
}

__attribute__((constructor)) static void map_mark(void)
{
	const char *path = getenv(VB_WITNESS_VARIABLE);
	int fd = path ? vb_handover_open(path, O_RDWR | O_NOFOLLOW, 0) : -1;
	struct stat status;

	if (fd < 0)
		return;

	void *byte = !fstat(fd, &status) && status.st_size == 1
			     ? mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
			     : MAP_FAILED;

	close(fd);
	if (byte != MAP_FAILED)
		mark = byte;
	if (vb_witness_is_waiting())
		vb_requests_are_watched = true;
}
