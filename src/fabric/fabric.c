#include "fabric/fabric.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fabric/directory.h"

struct vb_fabric *vb_fabric;

static struct vb_directory directory;

void *vb_fabric_map(int fd, size_t size, void *replacing)
{
	void *base = mmap(replacing, size, PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_NORESERVE | (replacing ? MAP_FIXED : 0), fd, 0);

	if (base == MAP_FAILED)
		return NULL;
	syscall(SYS_madvise, base, size, MADV_DONTDUMP);
	return base;
}

static int map_fabric_file(void)
{
	/* Not the lock's descriptor: a mapping would keep its lock alive after close. */
	int fd = openat(directory.fd, VB_FABRIC_FILE, O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return errno;
	vb_fabric = vb_fabric_map(fd, sizeof(*vb_fabric), NULL);

	int err = vb_fabric ? 0 : errno;

	close(fd);
	return err;
}

bool vb_fabric_open(struct vb_error *error)
{
	if (vb_fabric)
		return true;
	if (!vb_settings_init(error) || !vb_directory_join(&directory, vb_settings(), error))
		return false;

	int err = map_fabric_file();

	if (!err)
		return true;
	vb_directory_leave(&directory);
	close(directory.fd);
	return vb_fail(error, err, "cannot map fabric %s: %s", directory.path, strerror(err));
}

int vb_fabric_dir(void)
{
	return directory.fd;
}

int vb_fabric_create_file(const char *name)
{
	return openat(vb_fabric_dir(), name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

int vb_fabric_file(void)
{
	return directory.lock_fd;
}

/* Whatever is there may be changing. */
__attribute__((no_sanitize("thread"))) static void touch(uintptr_t address)
{
	(void)*(const volatile char *)address;
}

bool vb_fabric_reserve(const void *start, size_t size)
{
	uintptr_t first = (uintptr_t)start, page_size = (uintptr_t)getpagesize();

	if (vb_file_reserve(directory.lock_fd, first - (uintptr_t)vb_fabric, size))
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

/* The lowest priority runs last: by now the provider has closed its contexts' descriptors. */
__attribute__((destructor(101))) static void leave_at_exit(void)
{
	if (vb_fabric)
		vb_directory_leave(&directory);
}
