/* Maps the fabric's main file into this process, and gives its tables storage as they grow. */
#include "fabric/fabric.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/directory.h"
#include "fabric/sparse.h"

struct vb_fabric *vb_fabric;

static struct vb_directory directory;
/*
 * This is not the descriptor that holds the lock, because a mapping of that one would keep the lock
 * after it was closed.
 */
static struct vb_descriptor file;

bool vb_fabric_open(struct vb_error *error)
{
	if (vb_fabric)
		return true;
	if (!vb_settings_init(error) || !vb_directory_join(&directory, vb_settings(), error))
		return false;
	file = vb_descriptor_keep(openat(vb_fabric_dir(), VB_FABRIC_FILE, O_RDWR | O_CLOEXEC));
	if (vb_descriptor_is_set(file))
		vb_fabric = vb_map_sparse(vb_fabric_file(), 0, sizeof(*vb_fabric), NULL);
	if (vb_fabric)
		return true;
	vb_fail(error, errno, "cannot map fabric %s: %m", directory.path);
	vb_fabric_close();
	return false;
}

void vb_fabric_close(void)
{
	if (vb_fabric)
		munmap(vb_fabric, sizeof(*vb_fabric));
	vb_fabric = NULL;
	vb_descriptor_close(&file);
	vb_directory_leave(&directory);
}

void vb_fabric_resign(void)
{
	vb_directory_resign(&directory);
}

bool vb_fabric_is_intact(void)
{
	return vb_fabric_dir() >= 0 && vb_fabric_file() >= 0;
}

int vb_fabric_dir(void)
{
	return vb_descriptor_number(directory.files);
}

int vb_fabric_home(void)
{
	return vb_descriptor_number(directory.home);
}

int vb_fabric_create_file(const char *name)
{
	int fd = openat(vb_fabric_dir(), name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
			S_IRUSR | S_IWUSR);

	if (fd >= 0 && directory.admits_guests)
		fchmod(fd, DEFFILEMODE);
	return fd;
}

void vb_fabric_share_file(const char *name)
{
	if (directory.admits_guests)
		fchmodat(vb_fabric_dir(), name, DEFFILEMODE, 0);
}

int vb_fabric_file(void)
{
	return vb_descriptor_number(file);
}

/* Faults a page in. Another process may be writing to it, which is harmless here. */
__attribute__((no_sanitize("thread"))) static void touch(uintptr_t address)
{
	(void)*(const volatile char *)address;
}

bool vb_fabric_reserve(const void *start, size_t size)
{
	uintptr_t first = (uintptr_t)start, page_size = (uintptr_t)getpagesize();

	if (vb_file_reserve_or_explain(vb_fabric_file(), first - (uintptr_t)vb_fabric, size))
		return false;
	/* On tmpfs, a later reservation that fails takes back the untouched pages in its range. */
	for (uintptr_t page = first - first % page_size; page < first + size; page += page_size)
		touch(page);
	return true;
}

bool vb_fabric_extend(_Atomic uint32_t *count, uint32_t wanted, const void *slots, size_t slot_size)
{
	uint32_t seen = atomic_load(count);

	if (seen >= wanted)
		return true;
	if (!vb_fabric_reserve((const char *)slots + seen * slot_size, (wanted - seen) * slot_size))
		return false;
	while (seen < wanted && !atomic_compare_exchange_weak(count, &seen, wanted))
		;
	return true;
}
