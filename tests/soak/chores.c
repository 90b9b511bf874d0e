#include "soak/chores.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
	SGES = 30,
	PIECE = 1024,
	HALF = 32768,
	LOOPED_SIZE = 2 * HALF,
};

struct workshop workshop_open(void)
{
	struct workshop shop = { .looped = ENDPOINT(.sges = SGES, .size = LOOPED_SIZE) };

	connect_to(shop.looped, endpoint_address(shop.looped));
	shop.to_hub = ENDPOINT(.pd = shop.looped->pd);
	shop.datagrams = ENDPOINT(.type = IBV_QPT_UD, .pd = shop.looped->pd);
	connect_to(shop.datagrams, endpoint_address(shop.datagrams));
	return shop;
}

static bool has_completed(const struct workshop *shop, struct ibv_cq *cq)
{
	struct ibv_wc completion;
	int polled = ibv_poll_cq(cq, 1, &completion);

	if (polled && (polled != 1 || completion.status))
		FAIL("a request ended with \"%s\"", ibv_wc_status_str(completion.status));
	if (!polled && shop->while_waiting)
		shop->while_waiting();
	return polled;
}

static void carry_out(const struct workshop *shop, struct endpoint *endpoint,
		      struct request request)
{
	post(endpoint, request);
	WAIT_UNTIL(has_completed(shop, endpoint->send_cq));
}

struct rdma_cm_id *bound_id(struct rdma_event_channel *channel, uint16_t port, bool reusable)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons(port),
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct rdma_cm_id *id;
	int on = reusable;

	REQUIRE(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	REQUIRE(!on ||
		!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof(on)));
	if (!rdma_bind_addr(id, (struct sockaddr *)&address))
		return id;

	int error = errno;

	REQUIRE(!rdma_destroy_id(id));
	errno = error;
	return NULL;
}

static struct rdma_cm_id *await_event(struct rdma_event_channel *channel,
				      enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	REQUIRE(readable_within(channel->fd, PATIENCE_MS) && !rdma_get_cm_event(channel, &event));
	if (event->event != type)
		FAIL("got %s, not %s", rdma_event_str(event->event), rdma_event_str(type));

	struct rdma_cm_id *id = event->id;

	REQUIRE(!rdma_ack_cm_event(event));
	return id;
}

static void connect_through_cm(struct workshop *shop)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_conn_param parameters = { .qp_num = shop->looped->qp->qp_num };
	struct rdma_cm_id *listener = channel ? bound_id(channel, 0, false) : NULL, *client;

	REQUIRE(listener && !rdma_listen(listener, 1));
	REQUIRE(!rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
	REQUIRE(!rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), PATIENCE_MS));
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	REQUIRE(!rdma_resolve_route(client, PATIENCE_MS));
	await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	REQUIRE(!rdma_connect(client, &parameters));

	struct rdma_cm_id *server = await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);

	/* If both ends named one QP, the connection would look stale. */
	parameters.qp_num = shop->to_hub->qp->qp_num;
	REQUIRE(!rdma_accept(server, &parameters));
	await_event(channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	REQUIRE(!rdma_establish(client));
	await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
	REQUIRE(!rdma_destroy_id(client) && !rdma_destroy_id(server) && !rdma_destroy_id(listener));
	rdma_destroy_event_channel(channel);
}

static void bind_ports(struct workshop *shop)
{
	(void)shop;
	for (int i = 0; i < 16; i++) {
		struct rdma_cm_id *id = bound_id(NULL, 0, false);

		REQUIRE(id && !rdma_destroy_id(id));
	}
}

/* The second region lies over the first, which changes how the first's atomics are done. */
static void register_memory(struct workshop *shop)
{
	void *memory = mmap(NULL, HALF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *inner = make_mr(shop->looped->pd, memory, HALF / 2, FULL_ACCESS);

	release(make_mr(shop->looped->pd, memory, HALF, FULL_ACCESS | IBV_ACCESS_ON_DEMAND));
	release(inner);
	REQUIRE(!munmap(memory, HALF));
}

static void open_a_device(struct workshop *shop)
{
	(void)shop;
	release(open_device(0));
}

static void make_qps(struct workshop *shop)
{
	struct endpoint *endpoint =
		ENDPOINT(.pd = shop->looped->pd, .buffer = shop->looped->buffer, .size = PIECE);

	connect_to(endpoint, endpoint_address(endpoint));
	carry_out(shop, endpoint, make_request(endpoint, IBV_WR_RDMA_READ, 8));
	move_to(endpoint, IBV_QPS_RESET);
	release(endpoint->mr);
	release(endpoint->qp);
	release(endpoint->send_cq);
	release(endpoint->recv_cq);
	release(endpoint);
}

static void scatter_and_gather(struct workshop *shop)
{
	struct endpoint *looped = shop->looped;
	struct request request = make_request(looped, IBV_WR_SEND, 0);
	struct ibv_sge from[SGES], to[SGES];
	uint64_t seed = random_next();

	for (size_t i = 0; i < SGES; i++) {
		from[i] = buffer_sge(looped, i * PIECE, PIECE);
		to[i] = buffer_sge(looped, HALF + i * PIECE, PIECE);
	}
	request.wr.sg_list = from;
	request.wr.num_sge = SGES;
	fill_pattern(looped->buffer, (size_t)SGES * PIECE, seed);
	for (int i = 0; i < 16; i++) {
		REQUIRE(!try_post_receive(looped, 0, to, SGES));
		carry_out(shop, looped, request);
		expect_receive(looped, IBV_WC_SUCCESS);
	}
	expect_pattern(looped->buffer + HALF, (size_t)SGES * PIECE, seed);
}

/* Every process's words are at the start of a page. */
static void use_atomics(struct workshop *shop)
{
	for (int i = 0; i < 16; i++) {
		carry_out(shop, shop->to_hub,
			  make_request(shop->to_hub, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
		REQUIRE(!memcmp(shop->to_hub->buffer, &shop->hub_count, sizeof(uint64_t)));
		shop->hub_count++;
	}
}

static void send_to_hub(struct workshop *shop)
{
	uint32_t length = 1 + random_size(LONGEST_NOTE - 1);

	fill_pattern(shop->to_hub->buffer, length, length);
	for (int i = 0; i < 8; i++) {
		struct request request = make_request(shop->to_hub, IBV_WR_SEND_WITH_IMM, length);

		request.wr.imm_data = shop->notes_sent++;
		carry_out(shop, shop->to_hub, request);
	}
}

static void use_a_group(struct workshop *shop)
{
	struct endpoint *member = shop->datagrams;
	union ibv_gid group = { .raw = { 0xff, 0x0e } };
	struct request request = make_request(member, IBV_WR_SEND, 8);

	memcpy(&group.raw[12], &member->qp->qp_num, sizeof(member->qp->qp_num));
	request.wr.wr.ud.ah = make_ah(member->pd, group);
	request.wr.wr.ud.remote_qpn = 0xffffff;
	REQUIRE(!ibv_attach_mcast(member->qp, &group, 0));
	post_receive(member, 8);
	carry_out(shop, member, request);
	expect_receive(member, IBV_WC_SUCCESS);
	REQUIRE(!ibv_detach_mcast(member->qp, &group, 0));
	release(request.wr.wr.ud.ah);
}

static void open_an_xrc_domain(struct workshop *shop)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = memfd_create("domain", MFD_CLOEXEC),
		.oflags = O_CREAT,
	};
	struct ibv_xrcd *domain = ibv_open_xrcd(shop->looped->context, &attr);

	REQUIRE(attr.fd >= 0 && domain && !ibv_close_xrcd(domain) && !close(attr.fd));
}

const struct chore chores[] = {
	{ "connecting", connect_through_cm }, { "binding ports", bind_ports },
	{ "registering", register_memory },   { "opening a device", open_a_device },
	{ "making QPs", make_qps },	      { "gathering", scatter_and_gather },
	{ "using atomics", use_atomics },     { "sending to the hub", send_to_hub },
	{ "multicasting", use_a_group },      { "opening an XRC domain", open_an_xrc_domain },
};
const size_t chore_count = COUNT_OF(chores);
