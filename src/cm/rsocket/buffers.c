/* The list of a socket's riomap() buffers: announcing them to the peer, and freeing them. */
#include <stdlib.h>

#include "cm/rsocket/socket.h"

void vb_rs_announce_buffers(struct vb_rsocket *socket)
{
	/* The list is oldest first, so a slot is emptied before it is filled again. */
	for (struct vb_rs_buffer **link = &socket->buffers, *buffer; (buffer = *link);) {
		struct vb_rs_mapping mapping = { 0 };

		if (buffer->mr)
			mapping = (struct vb_rs_mapping){ .offset = buffer->offset,
							  .address = (uintptr_t)buffer->mr->addr,
							  .length = buffer->mr->length,
							  .key = buffer->mr->rkey };
		if (!buffer->announced && buffer->slot >= 0 &&
		    !vb_rs_stream_announce(&socket->stream, buffer->slot, &mapping))
			return;
		buffer->announced = true;
		if (buffer->mr) {
			link = &buffer->next;
		} else {
			*link = buffer->next;
			free(buffer);
		}
	}
	socket->buffers_unannounced = false;
}

void vb_rs_free_buffers(struct vb_rsocket *socket)
{
	for (struct vb_rs_buffer *buffer; (buffer = socket->buffers); free(buffer)) {
		socket->buffers = buffer->next;
		if (buffer->mr)
			ibv_dereg_mr(buffer->mr);
	}
}
