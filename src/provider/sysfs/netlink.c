/* Parsing RDMA netlink's requests, and writing cards, ports and resources as its attributes. */
#include "provider/sysfs/netlink.h"

#include <endian.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <stdlib.h>

#include "provider/sysfs/cards.h"
#include "provider/sysfs/resources.h"

#define ATTR(name) RDMA_NLDEV_ATTR_##name
#define NONE UINT32_MAX

/* One request, and the reply that is being written. */
struct exchange {
	struct nlmsghdr request;
	bool is_dump;
	uint32_t card, port, handle; /* what it names, or NONE */
	const struct listing *listing;
	bool found;

	uint32_t socket_port;
	struct vb_netlink_reply reply;
	size_t capacity;
	bool lacks_memory;
};

/* Pads what it adds, and returns its offset. */
static size_t append(struct exchange *to, const void *bytes, size_t size)
{
	size_t start = to->reply.size, end = start + NLMSG_ALIGN(size);

	if (!to->lacks_memory && end > to->capacity) {
		char *grown = realloc(to->reply.bytes, to->capacity = 2 * end);

		if (grown)
			to->reply.bytes = grown;
		to->lacks_memory = !grown;
	}
	if (!to->lacks_memory && size) {
		memset(mempcpy(to->reply.bytes + start, bytes, size), 0, end - start - size);
		to->reply.size = end;
	}
	return start;
}

static size_t begin_message(struct exchange *to, uint16_t type, uint16_t flags)
{
	const struct nlmsghdr header = { 0, type, flags, to->request.nlmsg_seq, to->socket_port };

	return append(to, &header, sizeof(header));
}

static size_t begin_answer(struct exchange *to)
{
	return begin_message(to, to->request.nlmsg_type, to->is_dump ? NLM_F_MULTI : 0);
}

static void end_message(struct exchange *to, size_t start)
{
	uint32_t length = (uint32_t)(to->reply.size - start);

	if (!to->lacks_memory)
		memcpy(to->reply.bytes + start, &length, sizeof(length));
}

static size_t put(struct exchange *to, uint16_t type, const void *value, size_t size)
{
	const struct nlattr header = { (uint16_t)(sizeof(header) + size), type };
	size_t start = append(to, &header, sizeof(header));

	append(to, value, size);
	return start;
}

static size_t begin_nest(struct exchange *to, uint16_t type)
{
	return put(to, type, "", 0);
}

static void end_nest(struct exchange *to, size_t start)
{
	uint16_t length = (uint16_t)(to->reply.size - start);

	if (!to->lacks_memory)
		memcpy(to->reply.bytes + start, &length, sizeof(length));
}

static void put_u8(struct exchange *to, uint16_t type, uint8_t value)
{
	put(to, type, &value, sizeof(value));
}

static void put_u32(struct exchange *to, uint16_t type, uint32_t value)
{
	put(to, type, &value, sizeof(value));
}

static void put_u64(struct exchange *to, uint16_t type, uint64_t value)
{
	put(to, type, &value, sizeof(value));
}

static void put_text(struct exchange *to, uint16_t type, const char *text)
{
	put(to, type, text, strlen(text) + 1);
}

/* Every answer about a card starts by naming it. */
static size_t begin_card(struct exchange *to, struct vb_card *card)
{
	size_t message = begin_answer(to);

	vb_card_describe(to->card, card);
	put_u32(to, ATTR(DEV_INDEX), to->card);
	put_text(to, ATTR(DEV_NAME), card->device->name);
	return message;
}

static int answer_device(struct exchange *to)
{
	struct vb_card_port port;
	struct vb_card card;
	size_t message = begin_card(to, &card);

	vb_card_describe_port(to->card, 1, &port);
	put_u32(to, ATTR(PORT_INDEX), card.attr.phys_port_cnt);
	put_u64(to, ATTR(CAP_FLAGS), card.attr.device_cap_flags);
	put_text(to, ATTR(FW_VERSION), card.attr.fw_ver);
	put_u64(to, ATTR(NODE_GUID), be64toh(card.attr.node_guid));
	put_u64(to, ATTR(SYS_IMAGE_GUID), be64toh(card.attr.sys_image_guid));
	put_u8(to, ATTR(DEV_NODE_TYPE), (uint8_t)card.device->node_type);
	put_text(to, ATTR(DEV_PROTOCOL),
		 port.attr.link_layer == IBV_LINK_LAYER_ETHERNET ? "roce" : "ib");
	end_message(to, message);
	return 0;
}

static int answer_port(struct exchange *to, uint32_t number)
{
	char interface[IF_NAMESIZE];
	struct vb_card_port port;
	struct vb_card card;
	int err = vb_card_read_port(to->card, number, &port);

	if (err)
		return err;

	size_t message = begin_card(to, &card);

	put_u32(to, ATTR(PORT_INDEX), number);
	if (port.attr.link_layer == IBV_LINK_LAYER_INFINIBAND) {
		put_u64(to, ATTR(CAP_FLAGS), port.attr.port_cap_flags);
		put_u64(to, ATTR(SUBNET_PREFIX), be64toh(port.gids[0].gid.global.subnet_prefix));
		put_u32(to, ATTR(LID), port.attr.lid);
		put_u32(to, ATTR(SM_LID), port.attr.sm_lid);
		put_u8(to, ATTR(LMC), port.attr.lmc);
	}
	put_u8(to, ATTR(PORT_STATE), (uint8_t)port.attr.state);
	put_u8(to, ATTR(PORT_PHYS_STATE), port.attr.phys_state);
	if (port.interface && if_indextoname(port.interface, interface)) {
		put_u32(to, ATTR(NDEV_INDEX), port.interface);
		put_text(to, ATTR(NDEV_NAME), interface);
	}
	end_message(to, message);
	return 0;
}

static int answer_ports(struct exchange *to)
{
	struct vb_card card;
	int err = 0;

	if (!to->is_dump)
		return to->port == NONE ? EINVAL : answer_port(to, to->port);
	vb_card_describe(to->card, &card);
	for (uint32_t number = 1; !err && number <= card.attr.phys_port_cnt; number++)
		err = answer_port(to, number);
	return err;
}

static const struct listing {
	const char *name;
	enum vb_kind kind;
	uint16_t command, table, entry, id;
} listings[] = {
#define LISTING(name, kind, word, id)                                          \
	{                                                                      \
		name, kind, RDMA_NLDEV_CMD_RES_##word##_GET, ATTR(RES_##word), \
			ATTR(RES_##word##_ENTRY), ATTR(id)                     \
	}
	LISTING("pd", VB_KIND_PD, PD, RES_PDN),	 LISTING("cq", VB_KIND_CQ, CQ, RES_CQN),
	LISTING("qp", VB_KIND_QP, QP, RES_LQPN), LISTING("mr", VB_KIND_MR, MR, RES_MRN),
	LISTING("ctx", VB_KINDS, CTX, RES_CTXN), LISTING("srq", VB_KIND_SRQ, SRQ, RES_SRQN),
};

static void count_resource(const struct vb_resource *resource, void *counts)
{
	((uint64_t *)counts)[resource->kind]++;
}

static int answer_summary(struct exchange *to)
{
	uint64_t counts[VB_KINDS + 1] = { 0 };
	struct vb_card card;
	int err = vb_resources_visit(to->card, count_resource, counts);

	if (err)
		return err;

	size_t message = begin_card(to, &card), table = begin_nest(to, ATTR(RES_SUMMARY));

	for (size_t i = 0; i < VB_COUNT(listings); i++) {
		size_t entry = begin_nest(to, ATTR(RES_SUMMARY_ENTRY));

		put_text(to, ATTR(RES_SUMMARY_ENTRY_NAME), listings[i].name);
		put_u64(to, ATTR(RES_SUMMARY_ENTRY_CURR), counts[listings[i].kind]);
		end_nest(to, entry);
	}
	end_nest(to, table);
	end_message(to, message);
	return 0;
}

static void put_qp(struct exchange *to, const struct vb_resource *resource)
{
	enum ibv_qp_type type = resource->qp.type;

	if (resource->qp.port)
		put_u32(to, ATTR(PORT_INDEX), resource->qp.port);
	if (type == IBV_QPT_RC || type == IBV_QPT_UC) {
		put_u32(to, ATTR(RES_RQPN), resource->qp.peer_qpn);
		put_u32(to, ATTR(RES_RQ_PSN), resource->qp.rq_psn);
	}
	put_u32(to, ATTR(RES_SQ_PSN), resource->qp.sq_psn);
	if (type != IBV_QPT_UD && type != IBV_QPT_RAW_PACKET)
		put_u8(to, ATTR(RES_PATH_MIG_STATE), IBV_MIG_MIGRATED);
	put_u8(to, ATTR(RES_TYPE), (uint8_t)type);
	put_u8(to, ATTR(RES_STATE), (uint8_t)resource->qp.state);
}

static void put_details(struct exchange *to, const struct vb_resource *resource)
{
	switch (resource->kind) {
	case VB_KIND_QP:
		put_qp(to, resource);
		break;
	case VB_KIND_MR:
		put_u32(to, ATTR(RES_RKEY), resource->mr.key);
		put_u32(to, ATTR(RES_LKEY), resource->mr.key);
		put_u64(to, ATTR(RES_IOVA), resource->mr.iova);
		put_u64(to, ATTR(RES_MRLEN), resource->mr.length);
		break;
	case VB_KIND_SRQ:
		put_u8(to, ATTR(RES_TYPE), (uint8_t)resource->srq_type);
		break;
	case VB_KIND_CQ:
		put_u32(to, ATTR(RES_CQE), resource->cq_entries);
		/* fall through */
	case VB_KIND_PD:
		put_u64(to, ATTR(RES_USECNT), resource->users);
		put_u32(to, ATTR(RES_CTXN), resource->context);
		break;
	default:
		break;
	}
	if (resource->pd)
		put_u32(to, ATTR(RES_PDN), resource->pd);
	put_u32(to, ATTR(RES_PID), (uint32_t)resource->pid);
}

/* A dump has each resource in a table, and the answer for one resource has no table. */
static void put_resource(const struct vb_resource *resource, void *argument)
{
	struct exchange *to = argument;
	bool is_qp = resource->kind == VB_KIND_QP;
	uint32_t id = is_qp ? resource->qp.qpn : resource->handle;
	struct vb_card card;

	if (resource->kind != to->listing->kind || (!to->is_dump && id != to->handle) ||
	    (is_qp && to->port != NONE && to->port != resource->qp.port))
		return;

	size_t message = begin_card(to, &card);
	size_t table = to->is_dump ? begin_nest(to, to->listing->table) : 0;
	size_t entry = to->is_dump ? begin_nest(to, to->listing->entry) : 0;

	put_u32(to, to->listing->id, id);
	put_details(to, resource);
	if (to->is_dump) {
		end_nest(to, entry);
		end_nest(to, table);
	}
	end_message(to, message);
	to->found = true;
}

static int answer_resources(struct exchange *to)
{
	int err = vb_resources_visit(to->card, put_resource, to);

	return err || to->is_dump || to->found ? err : ENOENT;
}

static int answer_system(struct exchange *to)
{
	size_t message = begin_answer(to);

	/*
	 * Each network namespace has devices of its own, and a forked child gets copies of pages.
	 */
	put_u8(to, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 0);
	put_u8(to, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, 1);
	end_message(to, message);
	return 0;
}

static int for_named_card(struct exchange *to, int (*answer)(struct exchange *to))
{
	struct vb_card card;

	if (to->card >= vb_card_count())
		return EINVAL;
	vb_card_describe(to->card, &card);
	if (to->port != NONE && (!to->port || to->port > card.attr.phys_port_cnt))
		return EINVAL;
	return answer(to);
}

static int for_cards(struct exchange *to, int (*answer)(struct exchange *to))
{
	int err = 0;

	if (!to->is_dump)
		return for_named_card(to, answer);
	for (to->card = 0; !err && to->card < vb_card_count(); to->card++)
		err = answer(to);
	return err;
}

static void parse(struct exchange *to, const char *bytes, size_t size)
{
	struct nlattr header;

	to->card = to->port = to->handle = NONE;
	for (size_t at = 0; at + sizeof(header) <= size; at += NLA_ALIGN(header.nla_len)) {
		memcpy(&header, bytes + at, sizeof(header));
		if (header.nla_len < sizeof(header) || header.nla_len > size - at)
			return;

		uint32_t *value = header.nla_type == ATTR(DEV_INDEX)		      ? &to->card
				  : header.nla_type == ATTR(PORT_INDEX)		      ? &to->port
				  : to->listing && header.nla_type == to->listing->id ? &to->handle
										      : NULL;

		if (value && header.nla_len == sizeof(header) + sizeof(*value))
			memcpy(value, bytes + at + sizeof(header), sizeof(*value));
	}
}

static int dispatch(struct exchange *to, const char *attributes, size_t size)
{
	unsigned command = RDMA_NL_GET_OP(to->request.nlmsg_type);

	if (RDMA_NL_GET_CLIENT(to->request.nlmsg_type) != RDMA_NL_NLDEV)
		return EINVAL;
	to->listing = NULL;
	to->found = false;
	for (size_t i = 0; i < VB_COUNT(listings); i++) {
		if (listings[i].command == command)
			to->listing = &listings[i];
	}
	parse(to, attributes, size);
	switch (command) {
	case RDMA_NLDEV_CMD_GET:
		return for_cards(to, answer_device);
	case RDMA_NLDEV_CMD_PORT_GET:
		return for_named_card(to, answer_ports);
	case RDMA_NLDEV_CMD_RES_GET:
		return for_cards(to, answer_summary);
	case RDMA_NLDEV_CMD_SYS_GET:
		return answer_system(to);
	default:
		return to->listing ? for_named_card(to, answer_resources) : EOPNOTSUPP;
	}
}

/* A dump ends with NLMSG_DONE. Anything else gets a verdict if it failed, or if it asks for one. */
static void conclude(struct exchange *to, int err)
{
	bool ends_dump = to->is_dump && !err;
	const struct nlmsgerr verdict = { -err, to->request };

	if (!err && !ends_dump && !(to->request.nlmsg_flags & NLM_F_ACK))
		return;

	size_t message = ends_dump ? begin_message(to, NLMSG_DONE, NLM_F_MULTI)
				   : begin_message(to, NLMSG_ERROR, NLM_F_CAPPED);

	append(to, &verdict, ends_dump ? sizeof(verdict.error) : sizeof(verdict));
	end_message(to, message);
}

bool verbena_netlink_answer(const void *requests, size_t size, uint32_t port,
			    struct vb_netlink_reply *reply)
{
	struct exchange exchange = { .socket_port = port };
	struct nlmsghdr *request = &exchange.request;
	const size_t header = sizeof(*request);

	for (size_t at = 0; at + header <= size; at += NLMSG_ALIGN(request->nlmsg_len)) {
		const char *bytes = (const char *)requests + at;
		int err = 0;

		memcpy(request, bytes, header);
		if (request->nlmsg_len < header || request->nlmsg_len > size - at)
			break;

		bool is_request = request->nlmsg_flags & NLM_F_REQUEST;

		exchange.is_dump = is_request && (request->nlmsg_flags & NLM_F_DUMP);
		if (is_request)
			err = dispatch(&exchange, bytes + header, request->nlmsg_len - header);
		conclude(&exchange, err);
	}
	if (exchange.lacks_memory)
		free(exchange.reply.bytes);
	else
		*reply = exchange.reply;
	return !exchange.lacks_memory;
}
