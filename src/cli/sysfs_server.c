/* Answering FUSE's requests from the tree. Our inode numbers are FUSE's, so nothing is kept. */
#include "cli/sysfs_server.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "provider/sysfs/tree.h"

_Static_assert(VB_SYSFS_ROOT == FUSE_ROOT_ID, "the root has the same number in both");

enum {
	PAGE = 4096,
	/* The oldest version of the protocol whose structures have today's sizes. */
	PROTOCOL_MINOR = 23,
};

struct request {
	struct fuse_in_header header;
	union {
		struct fuse_read_in read;
		struct fuse_release_in release;
		char name[2 * FUSE_MIN_READ_BUFFER];
	};
};

struct reply {
	size_t size;
	union {
		struct fuse_init_out init;
		struct fuse_entry_out entry;
		struct fuse_attr_out attr;
		struct fuse_open_out open;
		struct fuse_statfs_out statfs;
		char bytes[PAGE];
	};
};

static struct fuse_attr attributes_of(vb_inode inode)
{
	struct stat status;

	verbena_sysfs_stat(inode, &status);
	/* Root has no id in the user's namespace, so the files are the user's. */
	return (struct fuse_attr){ .ino = inode,
				   .size = (uint64_t)status.st_size,
				   .blocks = (uint64_t)status.st_blocks,
				   .mode = status.st_mode,
				   .nlink = (uint32_t)status.st_nlink,
				   .uid = geteuid(),
				   .gid = getegid(),
				   .blksize = (uint32_t)status.st_blksize };
}

static int look_up(vb_inode directory, const char *name, struct reply *reply)
{
	vb_inode inode = verbena_sysfs_find(directory, name, strlen(name));

	if (!inode)
		return ENOENT;
	reply->entry = (struct fuse_entry_out){ .nodeid = inode, .attr = attributes_of(inode) };
	reply->size = sizeof(reply->entry);
	return 0;
}

/* An open attribute's handle is its text, so that one reading never joins parts of two values. */
static char *text_of(uint64_t handle)
{
	return (char *)(uintptr_t)handle;
}

static int open_attribute(struct reply *reply)
{
	reply->open = (struct fuse_open_out){ .fh = (uintptr_t)calloc(1, VB_SYSFS_TEXT_MAX),
					      .open_flags = FOPEN_DIRECT_IO };
	reply->size = sizeof(reply->open);
	return reply->open.fh ? 0 : ENOMEM;
}

static int read_attribute(vb_inode inode, const struct fuse_read_in *read, struct reply *reply)
{
	char *text = text_of(read->fh);
	int err = read->offset && *text ? 0 : verbena_sysfs_read(inode, text);
	size_t length = verbena_sysfs_length(inode, text);

	if (!err && read->offset < length) {
		reply->size = VB_MIN(length - read->offset, read->size);
		memcpy(reply->bytes, text + read->offset, reply->size);
	}
	return err;
}

static int read_link(vb_inode inode, struct reply *reply)
{
	int err = verbena_sysfs_read(inode, reply->bytes);

	reply->size = strlen(reply->bytes);
	return err;
}

static vb_inode entry_at(vb_inode directory, unsigned position, char name[VB_SYSFS_NAME_MAX])
{
	if (position >= 2)
		return verbena_sysfs_child(directory, position - 2, name);
	stpcpy(name, position ? ".." : ".");
	return position ? verbena_sysfs_parent(directory) : directory;
}

static int list(vb_inode directory, const struct fuse_read_in *read, struct reply *reply)
{
	char name[VB_SYSFS_NAME_MAX];
	vb_inode inode;

	for (unsigned at = (unsigned)read->offset; (inode = entry_at(directory, at, name)); at++) {
		const struct fuse_dirent entry = { .ino = inode,
						   .off = at + 1,
						   .namelen = (uint32_t)strlen(name),
						   .type = IFTODT(attributes_of(inode).mode) };

		if (reply->size + FUSE_DIRENT_SIZE(&entry) > VB_MIN(read->size, PAGE))
			break;
		memcpy(mempcpy(reply->bytes + reply->size, &entry, FUSE_NAME_OFFSET), name,
		       entry.namelen);
		reply->size += FUSE_DIRENT_SIZE(&entry);
	}
	return 0;
}

/* Returns 0 or an errno value. */
static int answer_about_file(const struct request *request, struct reply *reply)
{
	vb_inode inode = (vb_inode)request->header.nodeid;

	if (verbena_sysfs_type(inode) == VB_FILE_NONE)
		return ENOENT;
	switch (request->header.opcode) {
	case FUSE_LOOKUP:
		return look_up(inode, request->name, reply);
	case FUSE_GETATTR:
		reply->attr.attr = attributes_of(inode);
		reply->size = sizeof(reply->attr);
		return 0;
	case FUSE_READLINK:
		return read_link(inode, reply);
	case FUSE_OPEN:
		return open_attribute(reply);
	case FUSE_READ:
		return read_attribute(inode, &request->read, reply);
	case FUSE_OPENDIR:
		reply->size = sizeof(reply->open);
		return 0;
	case FUSE_READDIR:
		return list(inode, &request->read, reply);
	default:
		return ENOSYS;
	}
}

static int answer(const struct request *request, struct reply *reply)
{
	switch (request->header.opcode) {
	case FUSE_INIT:
		reply->init = (struct fuse_init_out){ .major = FUSE_KERNEL_VERSION,
						      .minor = PROTOCOL_MINOR,
						      .max_write = PAGE };
		reply->size = sizeof(reply->init);
		return 0;
	case FUSE_STATFS:
		reply->statfs.st = (struct fuse_kstatfs){ .bsize = PAGE, .namelen = NAME_MAX };
		reply->size = sizeof(reply->statfs);
		return 0;
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
		free(text_of(request->release.fh));
		return 0;
	default:
		return answer_about_file(request, reply);
	}
}

void vb_sysfs_serve(int fuse)
{
	struct request request;

	for (;;) {
		if (read(fuse, &request, sizeof(request)) < 0) {
			/* ENOENT means that the request was withdrawn. */
			if (errno == EINTR || errno == ENOENT)
				continue;
			return;
		}
		if (request.header.opcode == FUSE_FORGET ||
		    request.header.opcode == FUSE_BATCH_FORGET)
			continue;

		struct reply reply = { .bytes = "" };
		int err = answer(&request, &reply);
		size_t size = err ? 0 : reply.size;
		struct fuse_out_header header = { (uint32_t)(sizeof(header) + size), -err,
						  request.header.unique };
		const struct iovec parts[] = { { &header, sizeof(header) }, { reply.bytes, size } };

		if (writev(fuse, parts, VB_COUNT(parts)) < 0 && errno != ENOENT)
			return;
	}
}
