#include "extended/importing.h"

#include <sys/socket.h>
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

struct envelope {
	struct msghdr message;
	struct iovec data;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void wrap(struct envelope *envelope, struct offer *offer)
{
	memset(envelope, 0, sizeof(*envelope));
	envelope->data = (struct iovec){ .iov_base = offer, .iov_len = sizeof(*offer) };
	envelope->message.msg_iov = &envelope->data;
	envelope->message.msg_iovlen = 1;
	envelope->message.msg_control = envelope->control;
	envelope->message.msg_controllen = sizeof(envelope->control);
}

void export_to(struct peer *peer, const struct ibv_mr *mr)
{
	struct offer offer = offer_of(mr);
	struct envelope envelope;

	wrap(&envelope, &offer);

	struct cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);

	REQUIRE(header);
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	header->cmsg_len = CMSG_LEN(sizeof(int));
	memcpy(CMSG_DATA(header), &mr->context->cmd_fd, sizeof(int));
	REQUIRE(sendmsg(peer_socket(peer), &envelope.message, MSG_NOSIGNAL) == sizeof(offer));
}

struct imported import_from(struct peer *peer)
{
	struct offer offer = { 0 };
	struct envelope envelope;
	int fd;

	wrap(&envelope, &offer);
	REQUIRE(readable_within(peer_socket(peer), PATIENCE_MS));
	REQUIRE(recvmsg(peer_socket(peer), &envelope.message, 0) == sizeof(offer));

	const struct cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);

	REQUIRE(header && header->cmsg_type == SCM_RIGHTS);
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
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
