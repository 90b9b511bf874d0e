/* Buffers that the library allocates for registration. Newer rdma-core tools use nothing else. */
#include <stdlib.h>
#include <sys/mman.h>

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

VB_EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *addr,
					size_t length, int access)
{
	if (!buffer || pd != buffer->pd)
		return vb_null(EINVAL);

	/* An address before the buffer wraps round to a huge offset. */
	uintptr_t offset = (uintptr_t)addr - (uintptr_t)buffer->address;

	if (offset > buffer->size || length > buffer->size - offset)
		return vb_null(EINVAL);
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

/* No buffer is backed by a dma-buf. */
VB_EXPORT int ibv_export_buf_dmabuf_fd(struct ibv_buf *buffer VB_UNUSED)
{
	return vb_minus_one_on_error(ENODATA);
}
