/* Making and freeing the AH and the CM object that a UD endpoint holds for each peer. */
#include "dat/peers.h"

#include <stdlib.h>
#include <string.h>

#include "dat/completion.h"
#include "dat/event_queue.h"

struct cm {
	struct vb_hash_entry entry;
	uint8_t data[];
};

static uint64_t last_serial;

static void destroy_cm(struct vb_hash_entry *entry)
{
	free(vb_container_of(entry, struct cm, entry));
}

static DAT_EVENT event_about(const struct vb_ep *ep, DAT_IB_EVENT_NUMBER number,
			     DAT_IB_EXT_TYPE type, const union vb_address *address)
{
	DAT_EVENT event = { .event_number = (DAT_EVENT_NUMBER)number,
			    .event_data.connect_event_data.ep_handle = ep->object.handle };
	const DAT_IB_EXTENSION_EVENT_DATA extension = {
		.type = type,
		.status = number == DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED ? DAT_OP_SUCCESS
									   : DAT_IB_OP_ERR,
		.remote_ah.ia_addr = address->ipv6,
	};

	memcpy(event.event_extension_data, &extension, sizeof(extension));
	return event;
}

static bool add_cm(struct vb_ep *ep, DAT_EVENT *event, const struct vb_private_data *data)
{
	struct cm *cm = malloc(sizeof(*cm) + data->size);

	if (!cm)
		return false;
	cm->entry.key = ++last_serial;
	memcpy(cm->data, data->bytes, data->size);
	vb_hash_add(&ep->cms, &cm->entry);
	event->event_data.connect_event_data.private_data_size = data->size;
	event->event_data.connect_event_data.private_data = data->size ? cm->data : NULL;
	vb_extension_of(event)->context.as_64 = cm->entry.key;
	return true;
}

bool vb_peer_establish(struct vb_ep *ep, DAT_IB_EXT_TYPE type, struct vb_peer *peer,
		       const struct vb_private_data *data)
{
	DAT_EVENT event =
		event_about(ep, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED, type, &peer->address);
	struct vb_ah *ah = calloc(1, sizeof(*ah));

	if (!ah || !(ah->verbs = ibv_create_ah(ep->parts.pz->pd, &peer->route))) {
		free(ah);
		return false;
	}
	ah->holders = 1;
	if (!add_cm(ep, &event, data)) {
		vb_ah_drop(ah);
		return false;
	}
	ah->entry.key = ++last_serial;
	ah->owner = ep;
	vb_hash_add(&ep->parts.pz->ahs, &ah->entry);
	vb_list_append(&ep->ahs, &ah->node);
	vb_extension_of(&event)->remote_ah.ah = (struct ibv_ah *)(uintptr_t)ah->entry.key;
	vb_extension_of(&event)->remote_ah.qpn = peer->qp_number;
	ep->state = DAT_EP_STATE_CONNECTED;
	ep->object.ia->counters[DCNT_IA_CM_AH_RESOLVED]++;
	vb_evd_post(ep->parts.connect_evd, &event);
	return true;
}

void vb_peer_fail(struct vb_ep *ep, const union vb_address *address,
		  const struct vb_private_data *rejection)
{
	DAT_EVENT event = rejection ? event_about(ep, DAT_IB_UD_CONNECTION_REJECT_EVENT,
						  DAT_IB_UD_CONNECT_REJECT, address)
				    : event_about(ep, DAT_IB_UD_CONNECTION_ERROR_EVENT,
						  DAT_IB_UD_CONNECT_ERROR, address);

	if (rejection && rejection->size)
		add_cm(ep, &event, rejection);
	vb_evd_post(ep->parts.connect_evd, &event);
}

struct vb_ah *vb_ah_find(const struct vb_ep *ep, const DAT_IB_ADDR_HANDLE *handle)
{
	struct vb_hash_entry *entry =
		handle ? vb_hash_find(&ep->parts.pz->ahs, (uintptr_t)handle->ah) : NULL;

	return entry ? vb_container_of(entry, struct vb_ah, entry) : NULL;
}

static void free_ah(struct vb_ah *ah)
{
	vb_hash_take(&ah->owner->parts.pz->ahs, ah->entry.key);
	vb_list_remove(&ah->node);
	vb_ah_drop(ah);
}

DAT_RETURN vb_peer_free_cm(DAT_EP_HANDLE ep_handle, DAT_CONTEXT cm)
{
	struct vb_ep *ep = vb_find(ep_handle, DAT_HANDLE_TYPE_EP);

	if (!ep)
		return VB_BAD_HANDLE(_EP);

	struct vb_hash_entry *entry = vb_hash_take(&ep->cms, cm.as_64);

	if (!entry)
		return VB_BAD_HANDLE(2);
	destroy_cm(entry);
	return DAT_SUCCESS;
}

DAT_RETURN vb_peer_free_ah(DAT_EP_HANDLE ep_handle, const DAT_IB_ADDR_HANDLE *handle)
{
	struct vb_ep *ep = vb_find(ep_handle, DAT_HANDLE_TYPE_EP);

	if (!ep)
		return VB_BAD_HANDLE(_EP);

	struct vb_ah *ah = vb_ah_find(ep, handle);

	if (!ah || ah->owner != ep)
		return VB_BAD_HANDLE(2);
	/*
	 * Suppressed sends still hold the AH, and the consumer never polls for their completions.
	 */
	if (ah->holders > 1)
		vb_evd_drain(ep->parts.request_evd);
	free_ah(ah);
	return DAT_SUCCESS;
}

void vb_peers_free(struct vb_ep *ep)
{
	struct vb_requests *sends = &ep->requests;

	while (vb_ep_is_datagram(ep) && sends->completed != sends->posted)
		vb_ah_drop(sends->ring[sends->completed++ & sends->mask].ah);
	vb_list_for_each(node, &ep->ahs)
		free_ah(vb_container_of(node, struct vb_ah, node));
	vb_hash_clear(&ep->cms, destroy_cm);
}
