/* CM messages for a listener and for an id that is connecting, in a program that answers them. */
#include <fcntl.h>

#include "cm/id.h"
#include "fuzz/fuzz.h"

enum {
	MOST_IDS = 16,
	MOST_STEPS = 32
};

static struct rdma_event_channel *channel;
static struct rdma_cm_id *ids[MOST_IDS]; /* the listener, and then those with a peer */
static size_t id_count;

static int destroy_id(void *object)
{
	struct rdma_cm_id *id = object;

	if (id->qp)
		rdma_destroy_qp(id);
	return rdma_destroy_id(id);
}

static struct rdma_cm_id *keep(struct rdma_cm_id *id)
{
	return ids[id_count++] = defer(destroy_id, id);
}

static struct rdma_cm_id *make_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id = NULL;

	REQUIRE(!rdma_create_id(channel, &id, NULL, space));
	return keep(id);
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = id->qp_type };

	REQUIRE(!rdma_create_qp(id, NULL, &init));
}

/* The peer's terms may be such that these calls fail. */
static void act_on(struct rdma_cm_id *id)
{
	switch (take_number(1) % 4) {
	case 0:
		if (!id->qp && id->verbs)
			add_qp(id);
		rdma_accept(id, NULL);
		break;
	case 1:
		rdma_reject(id, NULL, 0);
		break;
	case 2:
		rdma_disconnect(id);
		break;
	default:
		break;
	}
}

static void take_events(void)
{
	for (struct rdma_cm_event *event; !rdma_get_cm_event(channel, &event);) {
		struct rdma_cm_id *newcomer = event->listen_id ? event->id : NULL;

		rdma_ack_cm_event(event);
		if (newcomer && id_count == MOST_IDS)
			destroy_id(newcomer);
		else if (newcomer)
			act_on(keep(newcomer));
	}
}

static void start(enum rdma_port_space space)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct rdma_cm_id *listener = make_id(space);
	struct rdma_cm_id *caller = make_id(space);

	REQUIRE(!rdma_bind_addr(listener, (struct sockaddr *)&address));
	REQUIRE(!rdma_listen(listener, 4));
	address.sin_port = rdma_get_src_port(listener);
	REQUIRE(!rdma_resolve_addr(caller, NULL, (struct sockaddr *)&address, 1));
	REQUIRE(!rdma_resolve_route(caller, 1));
	add_qp(caller);
	REQUIRE(!rdma_connect(caller, NULL));
}

static void aim_at_listener(struct vb_mad *mad)
{
	const struct vb_port_name *name = &vb_id(ids[0])->own;
	struct vb_ip_header *header = (void *)(mad->bytes + vb_mad_ip_header(mad));

	vb_mad_set(mad, VB_CM_SERVICE_ID, (uint64_t)name->space << 16 | name->port);
	header->ip_version ^= 4 << 4;
	for (size_t i = 0; i < sizeof(header->destination); i++)
		header->destination[i] ^= name->address[i];
}

static void aim_at_id(struct vb_mad *mad, const struct vb_id *id)
{
	uint64_t kind = vb_mad_get(mad, VB_MAD_KIND);

	vb_mad_set(mad, VB_CM_SENDER_ID, kind == VB_MAD_SIDR_REP ? id->own_id : id->peer_id);
	if (kind != VB_MAD_SIDR_REP)
		vb_mad_set(mad, VB_CM_RECEIVER_ID, id->own_id);
	if (kind == VB_MAD_DREQ)
		vb_mad_set(mad, VB_DREQ_QPN, id->terms.own_qpn);
}

/* A message that is well addressed, and then has any of its bytes changed. */
static void send_message(struct rdma_cm_id *target)
{
	const struct vb_route route = own_route(fuzzed_pd->context);
	struct vb_mad mad = { 0 };
	const struct vb_packet packet = { .service = IBV_QPT_UD,
					  .kind = IBV_WR_SEND,
					  .first = true,
					  .last = true,
					  .qpn = VB_MANAGEMENT_QPN,
					  .qkey = VB_MANAGEMENT_QKEY,
					  .length = sizeof(mad),
					  .payload = mad.bytes };

	vb_mad_set(&mad, VB_MAD_METHOD, VB_MAD_CM_SEND);
	vb_mad_set(&mad, VB_MAD_KIND, VB_MAD_REQ + take_number(1) % 10);
	if (vb_mad_is_request(&mad)) {
		vb_mad_set(&mad, VB_CM_SENDER_ID, take_number(1));
		vb_mad_set(&mad, VB_REQ_MTU, IBV_MTU_1024);
		aim_at_listener(&mad);
	} else {
		aim_at_id(&mad, vb_id(target));
	}
	for (uint64_t changes = take_number(1) % 64; changes--;) {
		uint8_t *byte = &mad.bytes[take_number(1)];

		*byte ^= (uint8_t)take_number(1);
	}
	deliver(&route, &packet);
}

void fuzz_connection_manager(void)
{
	static const enum rdma_port_space spaces[] = { RDMA_PS_TCP, RDMA_PS_UDP };

	if (!channel) {
		channel = rdma_create_event_channel();
		REQUIRE(channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	}
	id_count = 0;
	start(spaces[take_number(1) % COUNT_OF(spaces)]);
	for (int step = 0; step < MOST_STEPS && input_remains(); step++) {
		struct rdma_cm_id *target = ids[1 + take_number(1) % (id_count - 1)];

		if (take_number(1) % 4 == 3)
			act_on(target);
		else
			send_message(target);
		take_events();
	}
}
