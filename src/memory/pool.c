/* Opens the memfd that holds this process's shared pages, and reads and frees parts of it. */
#include "memory/pool.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "base/descriptor.h"
#include "memory/barrier.h"

static struct vb_descriptor pool;
static uint64_t pool_inode;

void vb_pool_open(void)
{
	struct rlimit file_size;

	/* Growing a file past the limit would raise SIGXFSZ. */
	if (vb_descriptor_is_set(pool) || getrlimit(RLIMIT_FSIZE, &file_size) ||
	    file_size.rlim_cur < VB_POOL_SIZE)
		return;
	pool = vb_descriptor_keep(memfd_create(VB_POOL_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));

	int fd = vb_pool_fd();

	/* A peer that truncated the pool would take even the private pages of remnants away. */
	if (fd < 0 || ftruncate(fd, VB_POOL_SIZE) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		vb_pool_forget();
	else
		pool_inode = vb_file_id_of(fd).inode;
}

void vb_pool_close(void)
{
	vb_descriptor_close(&pool);
}

void vb_pool_forget(void)
{
	vb_pool_close();
	pool_inode = 0;
}

int vb_pool_fd(void)
{
	return vb_descriptor_number(pool);
}

struct vb_descriptor vb_pool_descriptor(void)
{
	return pool;
}

uint64_t vb_pool_inode(void)
{
	return pool_inode;
}

struct vb_range vb_pool_next_data(struct vb_range positions)
{
	int fd = vb_pool_fd();
	off_t data = vb_range_size(positions) ? lseek(fd, (off_t)positions.start, SEEK_DATA) : -1;

	if (data < 0 || (uint64_t)data >= positions.end)
		return (struct vb_range){ 0 };

	uint64_t hole = (uint64_t)lseek(fd, data, SEEK_HOLE);

	return (struct vb_range){ (uint64_t)data, VB_MIN(hole, positions.end) };
}

static bool read_pages(uint64_t position, struct vb_range into, bool freeing)
{
	struct vb_range left = { position, position + vb_range_size(into) };
	uint64_t shift = into.start - position;

	for (struct vb_range data; vb_range_size(data = vb_pool_next_data(left));
	     left.start = data.end) {
		for (struct vb_range rest = data; vb_range_size(rest); rest.start += VB_MOVE_STEP) {
			struct vb_range step = vb_first_step(rest);

			/* One call is much cheaper than a fault for each page. */
			vb_advise((struct vb_range){ step.start + shift, step.end + shift },
				  MADV_POPULATE_WRITE);
			if (!vb_file_transfer(vb_pool_fd(), step.start, step.start + shift,
					      vb_range_size(step), false))
				return false;
			if (freeing)
				vb_pool_discard(step.start, vb_range_size(step));
		}
	}
	return true;
}

void vb_pool_drain(uint64_t position, struct vb_range into)
{
	read_pages(position, into, true);
	vb_pool_discard(position, vb_range_size(into));
}

/* Word by word, because a sanitizer would check a memcpy(). */
VB_UNCHECKED static void copy_page(uint64_t from, uint64_t to)
{
	const volatile uint64_t *source = vb_pointer(from);
	uint64_t *target = vb_pointer(to);
	size_t count = vb_page_size() / sizeof(*target);

	for (size_t i = 0; i < count; i++)
		target[i] = source[i];
}

/*
 * Skips holes, because reading one would allocate it. A page that is not resident is a hole, unless
 * the machine has swap.
 */
static void copy_by_address(struct vb_range from, uint64_t to)
{
	struct sysinfo memory;
	bool may_swap = sysinfo(&memory) || memory.totalswap;

	for (uint64_t page = from.start; page < from.end; page += vb_page_size()) {
		unsigned char resident = 1;

		if (!may_swap)
			syscall(SYS_mincore, page, vb_page_size(), &resident);
		if ((resident & 1) && !vb_is_zero_page(page, vb_page_size()))
			copy_page(page, to + (page - from.start));
	}
}

bool vb_pool_copy(const struct vb_mapping *mapping, uint64_t to)
{
	uint64_t size = vb_range_size(mapping->range);

	if (mapping->kind == VB_MAPPING_REMNANT) {
		if (!(mapping->protection & PROT_READ))
			return false;
		copy_by_address(mapping->range, to);
		return true;
	}
	if (vb_pool_fd() >= 0)
		return read_pages(mapping->position, (struct vb_range){ to, to + size }, false);

	/* A second mapping can be made readable, whatever the program does to its own. */
	uint64_t alias = vb_map_again(mapping->range);
	bool readable = alias && !syscall(SYS_mprotect, alias, size, (long)PROT_READ);

	if (readable)
		copy_by_address((struct vb_range){ alias, alias + size }, to);
	if (alias)
		vb_unmap(alias, size);
	return readable;
}

void vb_pool_discard(uint64_t position, uint64_t size)
{
	fallocate(vb_pool_fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)position,
		  (off_t)size);
}

void vb_pool_discard_mapped(const struct vb_mapping *mapping)
{
	if (vb_pool_fd() >= 0)
		vb_pool_discard(mapping->position, vb_range_size(mapping->range));
	else
		vb_advise(mapping->range, MADV_REMOVE);
}
