/*
 * Twins, as in test_twins.c, for the mistakes in what a program waits for and in how long its
 * memory lasts. test_hazards.py says what --check must find in each.
 */
#include <malloc.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/harness.h"

enum {
	BLOCK = 1 << 20,
	NAP_MS = 20
};

static bool is_buggy(void)
{
	return getenv("BUGGY");
}

static struct endpoint *a, *b;

#define CONNECT(...) connect_pair(a = ENDPOINT(__VA_ARGS__), b = ENDPOINT())

static void expect_sends(int count)
{
	while (count--)
		expect_send(a, IBV_WC_SUCCESS);
}

static void post_after(enum ibv_wr_opcode fetch, size_t here, size_t there)
{
	CONNECT();
	post_op(a, fetch, 8);

	struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

	request.sge.addr += here;
	set_target(&request, a->remote.buffer + there, a->remote.rkey);
	request.wr.send_flags |= is_buggy() ? 0 : IBV_SEND_FENCE;
	post(a, request);
	expect_sends(2);
}

TEST(write_over_what_is_being_read)
{
	post_after(IBV_WR_RDMA_READ, 64, 7);
}

TEST(write_of_an_atomics_result)
{
	post_after(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 64);
}

static struct ibv_qp *create_reading_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended = {
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ,
	};

	memcpy(&extended, init, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	return ibv_create_qp_ex(pd->context, &extended);
}

/* The fix is a write to the very next bytes. */
TEST(unfenced_batch)
{
	CONNECT(.create_qp = create_reading_qp);

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_read(qp, a->remote.rkey, a->remote.buffer);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer, 8);
	ibv_wr_rdma_write(qp, a->remote.rkey, a->remote.buffer + (is_buggy() ? 7 : 8));
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer + 8, 8);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_sends(2);
}

TEST(inline_copy_of_a_read)
{
	CONNECT();
	post_op(a, IBV_WR_RDMA_READ, 8);
	expect_sends(!is_buggy());

	struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

	request.wr.send_flags |= IBV_SEND_INLINE | IBV_SEND_FENCE;
	post(a, request);
	expect_sends(1 + is_buggy());
}

TEST(changed_destination)
{
	CONNECT();
	/* The device's own writes are no mistake. */
	post_op(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	post_op(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	expect_sends(2);
	post_op(a, IBV_WR_RDMA_READ, 8);
	a->buffer[is_buggy() ? 3 : 8]++;
	expect_sends(1);
}

TEST(deregistered_source)
{
	CONNECT();
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	if (is_buggy())
		release(a->mr);
	next_completion(a->send_cq);
}

/* The fixed twin shuts down with a receive posted, as many programs do. */
TEST(deregistered_receive_of_an_srq)
{
	struct ibv_pd *pd = make_pd(open_device(0));

	CONNECT(.context = pd->context, .pd = pd, .srq = make_srq(pd, 4, 1));

	struct ibv_mr *mr = make_mr(pd, a->buffer, 8, FULL_ACCESS);

	post_receive_into(a, (struct ibv_sge){ (uintptr_t)a->buffer, 8, mr->lkey });
	release(mr);
	if (is_buggy())
		post_receive(a, 8);
}

/* Registers a block, has `replace` give it new pages at its address, and receives into it. */
static void use_replaced_block(void *(*replace)(void *block))
{
	mallopt(M_MMAP_THRESHOLD, BLOCK / 2);
	CONNECT();

	uint8_t *block = calloc(1, BLOCK);
	struct ibv_sge sge = { (uintptr_t)block + BLOCK / 2, 8, 0 };
	struct ibv_mr *mr = make_mr(a->pd, block, BLOCK, FULL_ACCESS);

	if (!is_buggy())
		release(mr);
	block = replace(block);
	if (!is_buggy()) {
		mr = make_mr(a->pd, block, BLOCK, FULL_ACCESS);
		sge.addr = (uintptr_t)block;
	}
	sge.lkey = mr->lkey;
	post_receive_into(a, sge);
	release(mr);
	free(block);
}

static void *free_and_allocate(void *block)
{
	free(block);
	return malloc(BLOCK);
}

static void *shrink_and_grow(void *block)
{
	void *volatile small = realloc(block, 1);

	return realloc(small, BLOCK);
}

static void *purge(void *block)
{
	size_t page = (size_t)getpagesize();

	REQUIRE(!madvise((char *)block + BLOCK / 2 - (uintptr_t)block % page, page, MADV_DONTNEED));
	return block;
}

TEST(block_that_was_freed)
{
	use_replaced_block(free_and_allocate);
}

TEST(block_that_was_reallocated)
{
	use_replaced_block(shrink_and_grow);
}

TEST(block_that_was_purged)
{
	use_replaced_block(purge);
}

/* A shared mapping keeps its pages. */
TEST(mapping_that_was_purged)
{
	CONNECT(.buffer = map_memory(BLOCK, is_buggy() ? MAP_PRIVATE : MAP_SHARED), .size = BLOCK);
	REQUIRE(!madvise(a->buffer, BLOCK, MADV_DONTNEED));
	post_receive(a, 8);
}

/* Returns the channel's descriptor. */
static int arm_late(void)
{
	struct pollfd event = { .events = POLLIN };
	struct ibv_cq *cq;
	void *cq_context;

	CONNECT(.channel = true);
	event.fd = a->channel->fd;
	assert_int_equal(ibv_req_notify_cq(a->send_cq, 0), 0);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(ibv_get_cq_event(a->channel, &cq, &cq_context), 0);
	ibv_ack_cq_events(cq, 1);
	assert_int_equal(ibv_req_notify_cq(a->send_cq, 0), 0);
	assert_int_equal(poll(&event, 1, 0), 0);
	expect_sends(!is_buggy());
	return event.fd;
}

TEST(sleep_in_poll)
{
	assert_int_equal(poll(&(struct pollfd){ .fd = arm_late(), .events = POLLIN }, 1, NAP_MS),
			 0);
}

TEST(sleep_in_select)
{
	struct timeval timeout = { .tv_usec = NAP_MS * 1000L };
	int fd = arm_late();
	fd_set set;

	FD_ZERO(&set);
	FD_SET(fd, &set);
	assert_int_equal(select(fd + 1, &set, NULL, NULL, &timeout), 0);
}

TEST(sleep_in_epoll)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(0), fd = arm_late();

	assert_int_equal(epoll_wait(epoll, &event, 1, NAP_MS), 0);
	REQUIRE(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	assert_int_equal(epoll_wait(epoll, &event, 1, NAP_MS), 0);
	close(epoll);
}

TEST(context_of_the_parent)
{
	struct ibv_context *context = open_device(0);
	pid_t child = fork();
	int status;

	if (!child) {
		struct ibv_context *used = is_buggy() ? context : ibv_open_device(context->device);

		_exit(ibv_dealloc_pd(ibv_alloc_pd(used)) || ibv_close_device(context));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void send_early(enum ibv_qp_type type)
{
	connect_pair(a = ENDPOINT(.type = type), b = ENDPOINT(.type = type));
	if (!is_buggy())
		post_receive(b, 64);
	post_op(a, IBV_WR_SEND, 8);
	expect_sends(1);

	/* Packets arrive in order, so this one shows that the first has been dealt with. */
	connect_pair(a = ENDPOINT(), b = ENDPOINT());
	expect_delivery(a, b);
}

TEST(dropped_uc_message)
{
	send_early(IBV_QPT_UC);
}

TEST(dropped_ud_message)
{
	send_early(IBV_QPT_UD);
}

TEST(long_rnr_wait)
{
	a = ENDPOINT();
	b = ENDPOINT();
	a->attr.rnr_retry = 1;
	b->attr.min_rnr_timer = is_buggy() ? 20 : 12;
	connect_pair(a, b);
	post_op(a, IBV_WR_SEND, 8);
	expect_send(a, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(changed_buffer_after_sqe)
{
	connect_pair(a = ENDPOINT(.type = IBV_QPT_UD), b = ENDPOINT(.type = IBV_QPT_UD));
	post_receive(b, 64);
	post_op(a, IBV_WR_SEND, 8192);
	post_op(a, IBV_WR_SEND, 8);
	expect_send(a, IBV_WC_LOC_LEN_ERR);
	REQUIRE(!ibv_modify_qp(a->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
			       IBV_QP_STATE));
	post_op(a, IBV_WR_SEND, 8);
	expect_send(a, IBV_WC_WR_FLUSH_ERR);
	a->buffer[0] += is_buggy();
	expect_sends(1);
}

/* The event is acknowledged before the destruction that would wait for it. */
TEST(destruction_of_a_busy_cq)
{
	struct ibv_cq *cq;
	void *cq_context;

	CONNECT(.channel = true);
	assert_int_equal(ibv_req_notify_cq(a->send_cq, 0), 0);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(ibv_get_cq_event(a->channel, &cq, &cq_context), 0);
	if (is_buggy())
		assert_int_equal(ibv_destroy_cq(cq), EBUSY);
	ibv_ack_cq_events(cq, 1);
}
