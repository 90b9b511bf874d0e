/*
 * A program may give its children any environment, so the list of files travels in a sealed memfd
 * that has one of a few fixed numbers.
 */
#include "base/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/descriptor.h"
#include "base/random.h"

#define LIST_MAGIC UINT64_C(0x31646e6168627621)

enum {
	SEALS = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE,
	SEARCHED_NUMBERS = 1024,
};

/* The lower ones are for a process with a low limit on descriptors. */
static const int list_numbers[] = { 499, 113, 27 };

static struct list {
	uint64_t magic;
	struct {
		uint64_t name_hash;
		struct vb_file_id file;
	} entries[VB_HANDOVER_FILES];
} list;

static struct vb_descriptor list_file, descriptors[VB_HANDOVER_FILES];

static uint64_t hash_of(const char *name)
{
	uint64_t hash = LIST_MAGIC;

	while (*name)
		hash = vb_mix(hash + (unsigned char)*name++);
	return hash;
}

static void publish_list(void)
{
	int fd = memfd_create("verbena-handover", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	bool ready =
		write(fd, &list, sizeof(list)) == sizeof(list) && !fcntl(fd, F_ADD_SEALS, SEALS);

	for (size_t i = 0; ready && i < VB_COUNT(list_numbers); i++) {
		int copy = fcntl(fd, F_DUPFD, list_numbers[i]);

		if (copy == list_numbers[i]) {
			list_file = vb_descriptor_keep_in_place(copy);
			break;
		}
		if (copy >= 0)
			close(copy);
	}
	if (fd >= 0)
		close(fd);
}

void vb_handover_set(const struct vb_handover_file *files, size_t count)
{
	vb_descriptor_close(&list_file);
	list = (struct list){ .magic = LIST_MAGIC };
	for (size_t i = 0; i < VB_HANDOVER_FILES; i++) {
		vb_descriptor_close(&descriptors[i]);
		if (i >= count || files[i].fd < 0)
			continue;
		list.entries[i].name_hash = hash_of(files[i].name);
		list.entries[i].file = vb_file_id_of(files[i].fd);
		descriptors[i] = vb_descriptor_keep(files[i].fd);
		fcntl(vb_descriptor_number(descriptors[i]), F_SETFD, 0);
	}
	if (count)
		publish_list();
}

int vb_handover_find(const char *name)
{
	uint64_t hash = list.magic ? hash_of(name) : 0;

	for (size_t i = 0; hash && i < VB_HANDOVER_FILES; i++) {
		if (list.entries[i].name_hash == hash)
			return vb_descriptor_number(descriptors[i]);
	}
	return -1;
}

int vb_handover_open(const char *path, int flags, mode_t mode)
{
	int fd = vb_handover_find(path);

	/* A raw call, because callers hold locks and open() is a cancellation point. */
	return fd >= 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0)
		       : (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

/* From the top, because the program may have the same file open too, as its stderr for one. */
static void find_descriptors(void)
{
	for (int fd = SEARCHED_NUMBERS - 1; fd > STDERR_FILENO; fd--) {
		for (size_t i = 0; i < VB_HANDOVER_FILES && fcntl(fd, F_GETFD) >= 0; i++) {
			if (!vb_descriptor_is_set(descriptors[i]) &&
			    vb_names_file(fd, list.entries[i].file)) {
				descriptors[i] = vb_descriptor_keep_in_place(fd);
				break;
			}
		}
	}
}

/* Before the program starts, so that the shim guards them from its first closefrom(). */
VB_EARLY_CONSTRUCTOR static void inherit(void)
{
	int saved_errno = errno;
	struct list found;

	for (size_t i = 0; !list.magic && i < VB_COUNT(list_numbers); i++) {
		int fd = list_numbers[i];

		if (fcntl(fd, F_GET_SEALS) != SEALS ||
		    pread(fd, &found, sizeof(found), 0) != sizeof(found) ||
		    found.magic != LIST_MAGIC)
			continue;
		list = found;
		list_file = vb_descriptor_keep_in_place(fd);
		find_descriptors();
	}
	errno = saved_errno;
}
