/* A connection's state machine, which rdma_cm's events and the stream's completions drive. */
#include "cm/rsocket/socket.h"

enum {
	MOST_RETRIES = 7
};

static int open_stream(struct vb_rsocket *socket)
{
	int error = vb_rs_stream_open(&socket->stream, socket->id, &socket->options.sizes);

	if (!error)
		error = vb_rs_watch(socket, socket->stream.channel->fd);
	if (error)
		vb_rs_stream_close(&socket->stream);
	return error;
}

static int send_hello(struct vb_rsocket *socket,
		      int (*send)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct vb_rs_hello hello = vb_rs_stream_hello(&socket->stream);
	struct rdma_conn_param param = { .private_data = &hello,
					 .private_data_len = sizeof(hello),
					 .retry_count = MOST_RETRIES,
					 .rnr_retry_count = MOST_RETRIES };

	return send(socket->id, &param) ? errno : 0;
}

int vb_rs_accept(struct vb_rsocket *socket, const struct rdma_conn_param *request)
{
	if (!vb_rs_stream_read_hello(&socket->stream, request))
		return EPROTO;

	int error = vb_rs_watch(socket, socket->channel->fd);
	if (!error)
		error = open_stream(socket);
	socket->state = VB_RS_ACCEPTING;
	return error ? error : send_hello(socket, rdma_accept);
}

void vb_rs_end(struct vb_rsocket *socket, int error)
{
	if (socket->state >= VB_RS_ENDED)
		return;

	bool connected = vb_rs_was_connected(socket);

	rdma_disconnect(socket->id);
	socket->stream.broken = true;
	if (connected)
		vb_rs_stream_poll(&socket->stream);
	socket->state = connected ? VB_RS_ENDED : VB_RS_FAILED;
	socket->error = socket->stream.lost_data ? ECONNRESET : error;
}

static int establish(struct vb_rsocket *socket, const struct rdma_conn_param *reply)
{
	if (socket->state == VB_RS_CONNECTING && !vb_rs_stream_read_hello(&socket->stream, reply))
		return ECONNREFUSED;
	socket->state = VB_RS_CONNECTED;
	return 0;
}

static int handle_event(struct vb_rsocket *socket, const struct rdma_cm_event *event)
{
	bool connecting = socket->state == VB_RS_CONNECTING;
	int error;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return rdma_resolve_route(socket->id, VB_RS_RESOLVE_TIMEOUT_MS) ? errno : 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		error = open_stream(socket);
		return error ? error : send_hello(socket, rdma_connect);
	case RDMA_CM_EVENT_ESTABLISHED:
		return establish(socket, &event->param.conn);
	case RDMA_CM_EVENT_DISCONNECTED:
		vb_rs_end(socket, connecting ? ECONNRESET : 0);
		return 0;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		return EHOSTUNREACH;
	case RDMA_CM_EVENT_UNREACHABLE:
		return ETIMEDOUT;
	case RDMA_CM_EVENT_REJECTED:
		return connecting ? ECONNREFUSED : ECONNRESET;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return ECONNABORTED;
	default:
		return 0;
	}
}

void vb_rs_progress(struct vb_rsocket *socket)
{
	struct vb_rs_stream *stream = &socket->stream;

	if (socket->state != VB_RS_ACCEPTING && socket->state != VB_RS_CONNECTED)
		return;

	bool changed = vb_rs_stream_poll(stream);

	if (stream->heard_peer)
		socket->state = VB_RS_CONNECTED;
	if (socket->state == VB_RS_CONNECTED && socket->buffers_unannounced)
		vb_rs_announce_buffers(socket);
	if (socket->state == VB_RS_CONNECTED && socket->shut_write && !stream->sent_end)
		vb_rs_stream_end(stream);
	if (stream->broken)
		vb_rs_end(socket, 0);
	if (changed || stream->broken)
		vb_rs_wake(socket);
}

void vb_rs_progress_fully(struct vb_rsocket *socket)
{
	struct rdma_cm_event *event;

	while (socket->state >= VB_RS_CONNECTING &&
	       rdma_get_cm_event(socket->channel, &event) == 0) {
		int error = socket->state < VB_RS_ENDED ? handle_event(socket, event) : 0;

		rdma_ack_cm_event(event);
		if (error)
			vb_rs_end(socket, error);
		vb_rs_wake(socket);
	}
	vb_rs_progress(socket);
}
