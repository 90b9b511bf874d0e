/* The newer ways to register memory: a buffer of the library's, a descriptor, ibv_reg_mr_ex. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/newer_verbs.h"
#include "verbs/verbs.h"

/* Opaque to programs. */
struct ibv_buf {
	struct ibv_pd *pd;
	void *address;
	size_t size;
};

/* A mapping of its own has no neighbours, so peers can share every page of it. */
VB_EXPORT void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **handle)
{
	struct ibv_buf *buffer = pd && size && handle ? malloc(sizeof(*buffer)) : vb_null(EINVAL);

	if (!buffer)
		return NULL;

	void *address =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (address == MAP_FAILED) {
		free(buffer);
		return vb_null(ENOMEM);
	}
	*buffer = (struct ibv_buf){ pd, address, size };
	*handle = buffer;
	return address;
}

VB_EXPORT void ibv_free_buf(struct ibv_buf *buffer)
{
	if (buffer)
		munmap(buffer->address, buffer->size);
	free(buffer);
}

static bool is_inside(const struct ibv_pd *pd, const struct ibv_buf *buffer, const void *addr,
		      size_t length)
{
	if (!buffer || pd != buffer->pd)
		return false;

	/* An address before the buffer wraps round to a huge offset. */
	uintptr_t offset = (uintptr_t)addr - (uintptr_t)buffer->address;

	return offset <= buffer->size && length <= buffer->size - offset;
}

VB_EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *addr,
					size_t length, int access)
{
	if (!is_inside(pd, buffer, addr, length))
		return vb_null(EINVAL);
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

/* No buffer is backed by a dma-buf. */
VB_EXPORT int ibv_export_buf_dmabuf_fd(struct ibv_buf *buffer VB_UNUSED)
{
	return vb_minus_one_on_error(ENODATA);
}

/* Any descriptor that can be mapped will do, so that a memfd can stand in for a GPU's memory. */
VB_EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					   uint64_t iova, int fd, int access)
{
	VB_NO_CANCELLATION;
	static const char verb[] = "ibv_reg_dmabuf_mr";
	size_t skipped = offset % (size_t)getpagesize();

	if (!length || length + skipped < length || (access & IBV_ACCESS_ON_DEMAND))
		return vb_check_refuse_null(verb, EINVAL, "it takes a length, and no ON_DEMAND");

	char *pages = mmap(NULL, length + skipped,
			   PROT_READ | (access & IBV_ACCESS_LOCAL_WRITE ? PROT_WRITE : 0),
			   MAP_SHARED, fd, (off_t)(offset - skipped));

	if (pages == MAP_FAILED)
		return vb_check_refuse_null(verb,
					    errno == EBADF || errno == ENOMEM ? errno : EINVAL,
					    "the descriptor cannot be mapped with that access");

	unsigned rights = (unsigned)access & ~(unsigned)IBV_ACCESS_OPTIONAL_RANGE;
	struct ibv_mr *mr = vb_ops(pd->context)
				    ->reg_mr(pd, pages + skipped, length, iova,
					     rights | VB_ACCESS_OWNS_MAPPING);

	if (mr)
		return vb_finish_mr(mr, pd, (void *)(uintptr_t)offset, length);

	/* Pages that cannot be pinned lie past the end of the buffer. */
	int err = errno == EFAULT ? EINVAL : errno;

	munmap(pages, length + skipped);
	return vb_null(err);
}

/* struct ibv_mr_init_attr and its mask, which older headers lack. */
struct region_request {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct ibv_buf *buf;
};

enum {
	HAS_IOVA = 1 << 0,
	HAS_ADDR = 1 << 1,
	HAS_FD = 1 << 2,
	HAS_FD_OFFSET = 1 << 3,
	HAS_BUF = 1 << 5,
};

/* It has another name in C, so that it cannot clash with a newer header's prototype. */
VB_EXPORT struct ibv_mr *vb_reg_mr_ex(struct ibv_pd *pd,
				      const struct region_request *attr) __asm__("ibv_reg_mr_ex");

struct ibv_mr *vb_reg_mr_ex(struct ibv_pd *pd, const struct region_request *attr)
{
	uint64_t mask = attr->comp_mask;

	if (mask & ~(uint64_t)(HAS_IOVA | HAS_ADDR | HAS_FD | HAS_FD_OFFSET | HAS_BUF))
		return vb_check_refuse_null("ibv_reg_mr_ex", EOPNOTSUPP,
					    "comp_mask has a DMA handle or an unknown bit");
	if (mask == (HAS_FD | HAS_FD_OFFSET | HAS_IOVA))
		return ibv_reg_dmabuf_mr(pd, attr->fd_offset, attr->length, attr->iova, attr->fd,
					 attr->access);
	if ((mask & (HAS_ADDR | HAS_FD | HAS_FD_OFFSET)) != HAS_ADDR)
		return vb_check_refuse_null("ibv_reg_mr_ex", EINVAL,
					    "it takes ADDR, or else FD with FD_OFFSET and IOVA");
	if ((mask & HAS_BUF) && !is_inside(pd, attr->buf, attr->addr, attr->length))
		return vb_check_refuse_null("ibv_reg_mr_ex", EINVAL,
					    "the range is not inside a buffer of this PD");
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
				mask & HAS_IOVA ? attr->iova : (uintptr_t)attr->addr,
				(unsigned)attr->access);
}
