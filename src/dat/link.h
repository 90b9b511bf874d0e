/* An rdma_cm id, with a handler and a deadline; and the private data that travels over it. */
#pragma once

#include "dat/ia.h"
#include "dat/wire.h"

struct vb_private_data {
	uint8_t size;
	uint8_t bytes[VB_REPLY_FIELD];
};

/* Makes `field` the `size` bytes to send. False if the data does not fit. */
bool vb_data_pack(struct vb_private_data *field, uint8_t size, const void *data, DAT_COUNT length);

/* False if the field has no trailer: it comes from another provider, and is then taken whole. */
bool vb_data_unpack(struct vb_private_data *data, uint8_t size, const void *field, size_t received);

struct vb_link;

/* A passed deadline arrives as RDMA_CM_EVENT_UNREACHABLE with -ETIMEDOUT. May close the link. */
typedef void vb_link_handler(struct vb_link *link, const struct rdma_cm_event *event);

struct vb_link {
	struct vb_ia *ia;
	struct vb_list node;
	struct rdma_cm_id *id;
	vb_link_handler *handler;
	void *owner;
	uint64_t deadline;
	union vb_address remote;
	struct vb_private_data outgoing;
	/* Of an address resolution. The passive end keeps it in the IA's open requests. */
	struct vb_hash_entry request;
	uint32_t accepted_for; /* the QP that the answer offered, or 0 for a rejection */
};

/* Starts resolving a route. The handler hears of that, or of a failure. NULL sets errno. */
struct vb_link *vb_link_resolve(struct vb_ia *ia, enum rdma_port_space space,
				const union vb_address *remote, vb_link_handler *handler,
				void *owner);

/* Port 0 takes a free one. NULL sets errno. */
struct vb_link *vb_link_listen(struct vb_ia *ia, enum rdma_port_space space, uint16_t port,
			       vb_link_handler *handler, void *owner);

/* Takes over the id of a connection request. Destroys it on failure. */
struct vb_link *vb_link_adopt(struct vb_ia *ia, struct rdma_cm_id *id, vb_link_handler *handler);

void vb_link_set_deadline(struct vb_link *link, uint64_t deadline);
void vb_link_close(struct vb_link *link);

/* Closes the links of one owner, or with NULL all. */
void vb_links_close(struct vb_ia *ia, const void *owner);

/* For the worker. */
void vb_links_serve(struct vb_ia *ia);
void vb_links_expire(struct vb_ia *ia);
