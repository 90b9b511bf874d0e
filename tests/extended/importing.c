#include "extended/importing.h"

#include <unistd.h>

struct offer offer_of(const struct ibv_mr *mr)
{
	return (struct offer){ .pd = mr->pd->handle,
			       .mr = mr->handle,
			       .lkey = mr->lkey,
			       .rkey = mr->rkey,
			       .address = (uintptr_t)mr->addr,
			       .length = mr->length };
}

static int unimport_pd(void *pd)
{
	ibv_unimport_pd(pd);
	return 0;
}

static int unimport_mr(void *mr)
{
	ibv_unimport_mr(mr);
	return 0;
}

struct ibv_pd *import_pd(struct ibv_context *context, uint32_t handle)
{
	return defer(unimport_pd, ibv_import_pd(context, handle));
}

struct ibv_mr *import_mr(struct ibv_pd *pd, uint32_t handle)
{
	return defer(unimport_mr, ibv_import_mr(pd, handle));
}

struct imported import_offer(int fd, struct offer offer)
{
	struct imported views = { .offer = offer, .context = own_context(ibv_import_device(fd)) };

	views.pd = import_pd(views.context, offer.pd);
	views.mr = import_mr(views.pd, offer.mr);
	return views;
}

struct imported import_here(const struct ibv_mr *mr)
{
	return import_offer(dup(mr->context->cmd_fd), offer_of(mr));
}

void export_to(struct peer *peer, const struct ibv_mr *mr)
{
	struct offer offer = offer_of(mr);

	send_with_descriptor(peer_socket(peer), &offer, sizeof(offer), mr->context->cmd_fd);
}

struct imported import_from(struct peer *peer)
{
	struct offer offer = { 0 };
	int fd = receive_with_descriptor(peer_socket(peer), &offer, sizeof(offer));

	return import_offer(fd, offer);
}

struct endpoint *client_of(struct ibv_pd *pd)
{
	return partner_of(ENDPOINT(.pd = pd));
}

enum ibv_wc_status access_offer(struct endpoint *client, enum ibv_wr_opcode opcode,
				struct offer offer)
{
	return access_remote(client, opcode, offer.address, offer.rkey, (uint32_t)offer.length);
}
