/*
 * Each case is a correct program, and with BUGGY in the environment one with a mistake that works
 * by luck. test_check.py says what --check must find in each.
 */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/harness.h"

enum {
	DEPTH = 4,
	/* So large that free() unmaps it. */
	LARGE = 64 << 20
};

static bool is_buggy(void)
{
	return getenv("BUGGY");
}

static struct endpoint *a, *b;

#define CONNECT(...) connect_pair(a = ENDPOINT(__VA_ARGS__), b = ENDPOINT())

static void reuse_buffer_and_poll(void)
{
	if (is_buggy())
		a->buffer[6]++;
	expect_send(a, IBV_WC_SUCCESS);
	a->buffer[6]++;
}

TEST(changed_buffer)
{
	CONNECT();
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	reuse_buffer_and_poll();
}

static struct request unsignaled_write(void)
{
	struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

	request.wr.send_flags = 0;
	return request;
}

TEST(changed_unsignaled_buffer)
{
	CONNECT();
	post(a, unsignaled_write());
	post_op(a, IBV_WR_RDMA_WRITE, 0);
	reuse_buffer_and_poll();
}

TEST(changed_buffer_of_a_batch)
{
	CONNECT(.create_qp = create_qp_for_batches);

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, a->remote.rkey, a->remote.buffer);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer, 8);
	assert_int_equal(ibv_wr_complete(qp), 0);
	reuse_buffer_and_poll();
}

/* The fix is to send it inline. */
TEST(changed_buffer_that_is_not_inline)
{
	CONNECT();

	struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

	request.wr.send_flags |= is_buggy() ? 0 : IBV_SEND_INLINE;
	post(a, request);
	a->buffer[0]++;
	expect_send(a, IBV_WC_SUCCESS);
}

TEST(changed_buffer_after_a_reply)
{
	CONNECT();
	post_receive(b, 8);
	post_receive_into(a, buffer_sge(a, 64, 8));
	post_op(a, IBV_WR_SEND, 8);
	expect_receive(b, IBV_WC_SUCCESS);
	post_op(b, IBV_WR_SEND, 8);
	expect_receive(a, IBV_WC_SUCCESS);
	reuse_buffer_and_poll();
}

TEST(changed_last_byte_of_a_write)
{
	CONNECT();
	post_op(a, IBV_WR_RDMA_WRITE, 7);
	reuse_buffer_and_poll();
}

TEST(changed_last_byte_of_a_send)
{
	CONNECT();
	post_receive(b, 8);
	post_op(a, IBV_WR_SEND, 7);
	reuse_buffer_and_poll();
}

TEST(changed_buffer_in_a_loop)
{
	CONNECT();
	for (volatile int i = 0; i < 100; i++) {
		post_op(a, IBV_WR_RDMA_WRITE, 8);
		reuse_buffer_and_poll();
	}
}

static void change_buffer(struct peer *parent, const void *unused)
{
	(void)parent;
	(void)unused;
	changed_buffer();
}

TEST(changed_buffer_in_a_child)
{
	peer_join(peer_start(change_buffer, NULL));
}

/* As an allocator does with a block that is freed and then allocated again. */
static void replace_pages(struct endpoint *endpoint)
{
	REQUIRE(mmap(endpoint->buffer, endpoint->size, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	if (!is_buggy())
		endpoint->mr = make_mr(endpoint->pd, endpoint->buffer, endpoint->size, FULL_ACCESS);
}

TEST(unmapped_source)
{
	CONNECT();
	replace_pages(a);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	next_completion(a->send_cq);
}

TEST(unmapped_target)
{
	CONNECT();
	replace_pages(b);
	a->remote.rkey = b->mr->rkey;
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	next_completion(a->send_cq);
}

TEST(freed_buffer)
{
	uint8_t *memory = calloc(1, LARGE);

	CONNECT(.buffer = memory, .size = 8);
	if (is_buggy())
		free(memory);
	post_receive(a, 8);
	release(a->mr);
	if (!is_buggy())
		free(memory); // NOLINT(clang-analyzer-unix.Malloc)
}

static void fill_send_queue(void)
{
	CONNECT(.depth = DEPTH);
	for (int i = 1; i < DEPTH; i++)
		post(a, unsignaled_write());
	if (is_buggy()) {
		post(a, unsignaled_write());
	} else {
		post_op(a, IBV_WR_RDMA_WRITE, 8);
		expect_send(a, IBV_WC_SUCCESS);
	}
}

TEST(unsignaled_queue)
{
	fill_send_queue();
}

TEST(unsignaled_queue_that_refuses)
{
	fill_send_queue();
	assert_int_equal(try_post(a, unsignaled_write()), is_buggy() ? ENOMEM : 0);
}

static struct ibv_cq *connect_with_cq(bool is_for_sends)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq *cq = make_cq(context, is_buggy() ? DEPTH - 1 : DEPTH);

	CONNECT(.context = context, .send_cq = is_for_sends ? cq : NULL,
		.recv_cq = is_for_sends ? NULL : cq);
	return cq;
}

TEST(small_cq)
{
	connect_with_cq(false);
	for (int i = 0; i < DEPTH; i++)
		post_receive(a, 8);
}

TEST(small_cq_that_overruns)
{
	struct ibv_cq *cq = connect_with_cq(true);
	struct ibv_wc wc[DEPTH];

	for (int i = 0; i < DEPTH; i++)
		post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(ibv_poll_cq(cq, DEPTH, wc), is_buggy() ? DEPTH - 1 : DEPTH);
	assert_int_equal(ibv_poll_cq(cq, DEPTH, wc), is_buggy() ? -EOVERFLOW : 0);
}

static void take_completion_event(void)
{
	struct ibv_cq *cq;
	void *cq_context;

	CONNECT(.channel = true);
	assert_int_equal(ibv_req_notify_cq(a->send_cq, 0), 0);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(ibv_get_cq_event(a->channel, &cq, &cq_context), 0);
	if (!is_buggy())
		ibv_ack_cq_events(cq, 1);
}

TEST(unacknowledged_completion_event)
{
	take_completion_event();
}

/* It never destroys the QP, so nothing waits. */
static void leave_an_event(struct peer *parent, const void *unused)
{
	struct ibv_async_event event;

	(void)parent;
	(void)unused;
	CONNECT();
	a->remote.rkey = 0;
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(ibv_get_async_event(b->context, &event), 0);
	if (is_buggy())
		exit(EXIT_SUCCESS);
	ibv_ack_async_event(&event);
}

TEST(unacknowledged_asynchronous_event)
{
	peer_join(peer_start(leave_an_event, NULL));
}

static void release_if_buggy(void *object)
{
	if (is_buggy())
		release(object);
}

TEST(destroyed_qp)
{
	CONNECT();
	release_if_buggy(a->qp);
	assert_int_equal(try_post(a, unsignaled_write()), is_buggy() ? EINVAL : 0);
}

TEST(destroyed_cq)
{
	struct ibv_cq *cq = make_cq(open_device(0), 1);
	struct ibv_wc wc;

	release_if_buggy(cq);
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), is_buggy() ? -EINVAL : 0);
}

TEST(destroyed_ah)
{
	connect_pair(a = ENDPOINT(.type = IBV_QPT_UD), b = ENDPOINT(.type = IBV_QPT_UD));
	post_receive(b, 8);
	release_if_buggy(a->ah);
	assert_int_equal(try_post(a, make_request(a, IBV_WR_SEND, 8)), is_buggy() ? EINVAL : 0);
}

TEST(destroyed_context)
{
	struct ibv_context *context = open_device(0);
	struct ibv_port_attr port;

	release_if_buggy(context);
	assert_int_equal(ibv_query_port(context, PORT, &port), is_buggy() ? EINVAL : 0);
}

TEST(destroyed_lkey)
{
	CONNECT();

	struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

	release_if_buggy(a->mr);
	post(a, request);
	expect_send(a, is_buggy() ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
}

TEST(destroyed_twice)
{
	struct ibv_pd *pd = make_pd(open_device(0));

	release(pd);
	if (is_buggy())
		assert_int_equal(ibv_dealloc_pd(pd), EINVAL);
}

static void disown_if_buggy(void *object)
{
	if (is_buggy())
		disown(object);
}

TEST(leak_at_close)
{
	struct ibv_context *context = open_device(0);

	for (volatile int i = 0; i < 3; i++)
		disown_if_buggy(make_cq(context, 1));
}

TEST(leak_at_exit)
{
	disown_if_buggy(open_device(0));
}

static int destroy_id(void *id)
{
	return rdma_destroy_id(id);
}

static int destroy_event_channel(void *channel)
{
	rdma_destroy_event_channel(channel);
	return 0;
}

static struct rdma_cm_id *resolving_id(void)
{
	struct sockaddr_in host = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct rdma_event_channel *channel =
		defer(destroy_event_channel, rdma_create_event_channel());
	struct rdma_cm_id *id = NULL;

	REQUIRE(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	REQUIRE(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&host, PATIENCE_MS));
	return defer(destroy_id, id);
}

TEST(leaked_cm_id)
{
	disown_if_buggy(resolving_id());
}

TEST(unacknowledged_cm_event)
{
	struct rdma_cm_event *event;

	REQUIRE(!rdma_get_cm_event(resolving_id()->channel, &event));
	if (!is_buggy())
		rdma_ack_cm_event(event);
}

TEST(refused_cm_call)
{
	struct rdma_cm_id *id = resolving_id();

	if (!is_buggy())
		REQUIRE(!rdma_resolve_route(id, PATIENCE_MS));
	assert_int_equal(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 2 }),
			 is_buggy() ? -1 : 0);
}

TEST(refused_call)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(open_device(0), is_buggy() ? 0 : PORT, &port),
			 is_buggy() ? EINVAL : 0);
}
