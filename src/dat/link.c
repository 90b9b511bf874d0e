/* Wraps rdma_cm ids as links, and passes their events and timeouts to each link's handler. */
#include "dat/link.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "dat/worker.h"

enum {
	RESOLUTION_TIMEOUT_MS = 4000,
	BACKLOG = 1 << 14,
};

bool vb_data_pack(struct vb_private_data *field, uint8_t size, const void *data, DAT_COUNT length)
{
	if (length < 0 || length > size - VB_TRAILER || (length && !data))
		return false;
	*field = (struct vb_private_data){ .size = size };
	if (length)
		memcpy(field->bytes, data, (size_t)length);
	field->bytes[size - 2] = VB_TRAILER_MARK;
	field->bytes[size - 1] = (uint8_t)length;
	return true;
}

bool vb_data_unpack(struct vb_private_data *data, uint8_t size, const void *field, size_t received)
{
	*data = (struct vb_private_data){ .size = field ? (uint8_t)VB_MIN(size, received) : 0 };
	if (field)
		memcpy(data->bytes, field, data->size);
	if (data->bytes[size - 2] != VB_TRAILER_MARK || data->bytes[size - 1] > size - VB_TRAILER)
		return false;
	data->size = data->bytes[size - 1];
	return true;
}

static struct vb_link *wrap(struct vb_ia *ia, struct rdma_cm_id *id, vb_link_handler *handler,
			    void *owner)
{
	struct vb_link *link = vb_worker_start(ia) ? malloc(sizeof(*link)) : NULL;

	if (!link) {
		rdma_destroy_id(id);
		errno = ENOMEM;
		return NULL;
	}
	*link = (struct vb_link){
		.ia = ia, .id = id, .handler = handler, .owner = owner, .deadline = VB_NEVER
	};
	id->context = link;
	vb_list_append(&ia->links, &link->node);
	return link;
}

static struct vb_link *create(struct vb_ia *ia, enum rdma_port_space space,
			      vb_link_handler *handler, void *owner)
{
	struct rdma_cm_id *id;

	return rdma_create_id(ia->cm, &id, NULL, space) ? NULL : wrap(ia, id, handler, owner);
}

void vb_link_close(struct vb_link *link)
{
	vb_hash_remove(&link->ia->open_requests, &link->request);
	vb_list_remove(&link->node);
	rdma_destroy_id(link->id);
	free(link);
}

static struct vb_link *close_keeping_errno(struct vb_link *link)
{
	int cause = errno;

	vb_link_close(link);
	errno = cause;
	return NULL;
}

struct vb_link *vb_link_resolve(struct vb_ia *ia, enum rdma_port_space space,
				const union vb_address *remote, vb_link_handler *handler,
				void *owner)
{
	struct vb_link *link = create(ia, space, handler, owner);

	if (!link)
		return NULL;
	link->remote = *remote;
	if (rdma_resolve_addr(link->id, ia->address_chosen ? &ia->address.any : NULL,
			      &link->remote.any, RESOLUTION_TIMEOUT_MS))
		return close_keeping_errno(link);
	return link;
}

struct vb_link *vb_link_listen(struct vb_ia *ia, enum rdma_port_space space, uint16_t port,
			       vb_link_handler *handler, void *owner)
{
	struct vb_link *link = create(ia, space, handler, owner);
	union vb_address address = { .ipv6.sin6_family = ia->address.any.sa_family };

	if (!link)
		return NULL;
	if (ia->address_chosen)
		address = ia->address;
	vb_address_set_port(&address, port);
	if (rdma_bind_addr(link->id, &address.any) || rdma_listen(link->id, BACKLOG))
		return close_keeping_errno(link);
	return link;
}

struct vb_link *vb_link_adopt(struct vb_ia *ia, struct rdma_cm_id *id, vb_link_handler *handler)
{
	struct vb_link *link = wrap(ia, id, handler, NULL);

	if (link)
		vb_address_copy(&link->remote, rdma_get_peer_addr(id));
	return link;
}

void vb_link_set_deadline(struct vb_link *link, uint64_t deadline)
{
	link->deadline = deadline;
	if (deadline < link->ia->next_deadline) {
		link->ia->next_deadline = deadline;
		vb_worker_wake(link->ia);
	}
}

void vb_links_close(struct vb_ia *ia, const void *owner)
{
	vb_list_for_each(node, &ia->links) {
		struct vb_link *link = vb_container_of(node, struct vb_link, node);

		if (!owner || link->owner == owner)
			vb_link_close(link);
	}
}

static bool is_on_our_port(const struct vb_ia *ia, const struct rdma_cm_id *id)
{
	return id->verbs == ia->cm_verbs && id->port_num == ia->port;
}

static void dispatch(struct vb_ia *ia, struct rdma_cm_event *event)
{
	bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
	struct vb_link *link = (is_request ? event->listen_id : event->id)->context;

	if (is_request && !is_on_our_port(ia, event->id)) {
		rdma_reject(event->id, NULL, 0);
		rdma_destroy_id(event->id);
		return;
	}
	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
		if (is_on_our_port(ia, link->id) &&
		    !rdma_resolve_route(link->id, RESOLUTION_TIMEOUT_MS))
			return;
		event->event = RDMA_CM_EVENT_ROUTE_ERROR;
	}
	if (event->event != RDMA_CM_EVENT_ADDR_CHANGE &&
	    event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
		link->handler(link, event);
}

void vb_links_serve(struct vb_ia *ia)
{
	struct rdma_cm_event *original;
	uint8_t data[UINT8_MAX];

	if (rdma_get_cm_event(ia->cm, &original))
		return;

	/*
	 * The handler gets a copy, because it may destroy the id, which needs the event
	 * acknowledged.
	 */
	struct rdma_cm_event event = *original;
	struct rdma_conn_param *param = &event.param.conn; /* a UD event's starts the same */

	if (param->private_data)
		param->private_data = memcpy(data, param->private_data, param->private_data_len);
	rdma_ack_cm_event(original);
	dispatch(ia, &event);
}

void vb_links_expire(struct vb_ia *ia)
{
	const struct rdma_cm_event timeout = { .event = RDMA_CM_EVENT_UNREACHABLE,
					       .status = -ETIMEDOUT };
	uint64_t now = vb_now();
	struct vb_list due = VB_LIST_INIT(due);

	if (now < ia->next_deadline)
		return;
	ia->next_deadline = VB_NEVER;
	vb_list_for_each(node, &ia->links) {
		const struct vb_link *link = vb_container_of(node, struct vb_link, node);

		if (link->deadline <= now) {
			vb_list_remove(node);
			vb_list_append(&due, node);
		} else {
			ia->next_deadline = VB_MIN(ia->next_deadline, link->deadline);
		}
	}
	/* The due links are on a separate list, because a handler may close other links too. */
	for (struct vb_list *node; (node = vb_list_take(&due));) {
		struct vb_link *link = vb_container_of(node, struct vb_link, node);

		vb_list_append(&ia->links, node);
		link->deadline = VB_NEVER;
		link->handler(link, &timeout);
	}
}
