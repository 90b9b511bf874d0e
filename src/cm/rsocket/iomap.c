/* riomap() and riowrite(): buffers that the peer writes into directly. */
#include <stdlib.h>

#include "cm/rsocket/socket.h"

static int free_slot(const struct vb_rsocket *socket)
{
	bool taken[VB_RS_MAX_MAPPINGS] = { false };

	for (const struct vb_rs_buffer *buffer = socket->buffers; buffer; buffer = buffer->next)
		if (buffer->mr && buffer->slot >= 0)
			taken[buffer->slot] = true;
	for (int slot = 0; slot < socket->options.max_mappings; slot++)
		if (!taken[slot])
			return slot;
	return -1;
}

static int map(struct vb_rsocket *socket, void *memory, size_t length, bool writable, off_t offset)
{
	int slot = writable ? free_slot(socket) : -1;
	if (writable && slot < 0)
		return ENOMEM;

	struct vb_rs_buffer *buffer = malloc(sizeof(*buffer)), **link = &socket->buffers;
	if (!buffer)
		return ENOMEM;

	int access = IBV_ACCESS_LOCAL_WRITE | (writable ? IBV_ACCESS_REMOTE_WRITE : 0);
	*buffer =
		(struct vb_rs_buffer){ .mr = ibv_reg_mr(socket->id->qp->pd, memory, length, access),
				       .offset = offset,
				       .slot = slot };
	if (!buffer->mr) {
		int error = errno;

		free(buffer);
		return error;
	}
	while (*link)
		link = &(*link)->next;
	*link = buffer;
	socket->buffers_unannounced = true;
	vb_rs_progress(socket);
	return 0;
}

VB_EXPORT off_t riomap(int fd, void *memory, size_t length, int protection, VB_UNUSED int flags,
		       off_t offset)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;
	if ((protection & ~PROT_WRITE) || !length || offset < -1)
		return vb_rs_leave(socket, EINVAL);
	if (!vb_rs_was_connected(socket))
		return vb_rs_leave(socket, ENOTCONN);
	if (offset == -1)
		offset = (off_t)(uintptr_t)memory;
	return vb_rs_leave(socket, map(socket, memory, length, protection, offset)) ? -1 : offset;
}

VB_EXPORT int riounmap(int fd, void *memory, size_t length)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;

	struct vb_rs_buffer *buffer = socket->buffers;
	while (buffer &&
	       !(buffer->mr && buffer->mr->addr == memory && buffer->mr->length == length))
		buffer = buffer->next;

	int error = buffer ? ibv_dereg_mr(buffer->mr) : EINVAL;
	if (!error) {
		buffer->mr = NULL;
		buffer->announced = false;
		socket->buffers_unannounced = true;
		vb_rs_progress(socket);
	}
	return vb_rs_leave(socket, error);
}

static const struct vb_rs_mapping *find_mapping(const struct vb_rs_stream *stream, uint64_t offset)
{
	for (uint32_t slot = 0; slot < stream->remote_mapping_count; slot++) {
		const struct vb_rs_mapping *mapping = &stream->remote_mappings[slot];

		if (offset >= mapping->offset && offset - mapping->offset < mapping->length)
			return mapping;
	}
	return NULL;
}

static int place_some(struct vb_rsocket *socket, const char *data, size_t length, uint64_t offset,
		      uint64_t deadline, size_t *done)
{
	const struct vb_rs_mapping *mapping = find_mapping(&socket->stream, offset);
	if (!mapping)
		return EINVAL;
	if (!vb_rs_may_post(socket) || !vb_rs_stream_can_place(&socket->stream)) {
		int error = vb_rs_wait(socket, VB_RS_PLACEABLE, deadline);

		return error ? error : vb_rs_send_error(socket);
	}

	uint64_t skip = offset - mapping->offset;
	*done += vb_rs_stream_place(&socket->stream, data, VB_MIN(length, mapping->length - skip),
				    mapping->address + skip, mapping->key);
	return 0;
}

VB_EXPORT size_t riowrite(int fd, const void *data, size_t length, off_t offset, int flags)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return (size_t)-1;
	vb_rs_progress(socket);

	uint64_t deadline = vb_rs_deadline(socket, flags, &socket->options.send_timeout);
	int error = length && !data ? EFAULT : vb_rs_send_error(socket);
	size_t done = 0;

	while (!error && done < length)
		error = place_some(socket, (const char *)data + done, length - done, offset + done,
				   deadline, &done);
	return vb_rs_leave(socket, done ? 0 : error) ? (size_t)-1 : done;
}
