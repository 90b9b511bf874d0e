/* What is in use cannot be destroyed, and what is destroyed leaves nothing behind. */
#include "verbs/pair.h"

#include <dirent.h>

static void expect_pd_held_by(struct ibv_pd *pd, void *object)
{
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	release(object);
	release(pd);
}

TEST(a_region_holds_its_pd)
{
	struct ibv_pd *pd = make_pd(open_device(0));

	expect_pd_held_by(pd, make_mr(pd, heap_memory(8), 8, 0));
}

TEST(an_srq_holds_its_pd)
{
	struct ibv_pd *pd = make_pd(open_device(0));

	expect_pd_held_by(pd, make_srq(pd, 1, 1));
}

TEST(an_address_handle_holds_its_pd)
{
	struct ibv_pd *pd = make_pd(open_device(0));

	expect_pd_held_by(pd, make_ah(pd, local_gid(pd->context)));
}

TEST(a_qp_holds_its_pd)
{
	struct endpoint *endpoint = ENDPOINT();

	release(endpoint->mr);
	expect_pd_held_by(endpoint->pd, endpoint->qp);
}

TEST(a_refused_destruction_leaves_everything_working)
{
	struct endpoint *a = ENDPOINT(.channel = true);
	struct endpoint *b = ENDPOINT(.srq = make_srq(a->pd, 4, 1));

	connect_pair(a, b);
	assert_int_equal(ibv_destroy_cq(a->send_cq), EBUSY);
	assert_int_equal(ibv_destroy_cq(b->recv_cq), EBUSY);
	assert_int_equal(ibv_destroy_comp_channel(a->channel), EBUSY);
	assert_int_equal(ibv_destroy_srq(b->srq), EBUSY);
	assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
	expect_delivery(a, b);
}

TEST(a_failed_creation_holds_nothing)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_cq *cq = make_cq(pd->context, 1);
	struct ibv_srq *srq = make_srq(pd, 1, 1);
	struct ibv_qp_init_attr init = { .send_cq = cq,
					 .recv_cq = cq,
					 .srq = srq,
					 .cap.max_send_wr = INT32_MAX,
					 .qp_type = IBV_QPT_RC };

	assert_null(ibv_create_qp(pd, &init));
	assert_null(ibv_reg_mr(pd, NULL, 8, 0));
	release(srq);
	release(cq);
	release(pd);
}

static const struct {
	const char *name;
	bool destroy;
} endings[] = { { "destroyed", true }, { "reset", false } };

static void end_qp(struct endpoint *endpoint, bool destroy)
{
	if (destroy)
		release(endpoint->qp);
	else
		move_to(endpoint, IBV_QPS_RESET);
}

TEST_EACH(a_qp_takes_only_its_own_completions_with_it, endings)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_cq *cq = make_cq(pd->context, 32);
	struct pair pair = PAIR(.pd = pd, .send_cq = cq, .recv_cq = cq);

	for (int i = 0; i < 3; i++) {
		post(pair.a, prepare(pair, IBV_WR_SEND, 8));
		post(pair.b, prepare((struct pair){ pair.b, pair.a }, IBV_WR_SEND, 8));
	}
	/* Flushing makes sure of one completion for each request. */
	move_to(pair.a, IBV_QPS_ERR);
	move_to(pair.b, IBV_QPS_ERR);
	end_qp(pair.a, row->destroy);
	for (int i = 0; i < 6; i++)
		assert_int_equal(next_completion(cq).qp_num, pair.b->qp->qp_num);
	expect_no_completion(cq);
}

TEST_EACH(queued_work_ends_silently_with_its_qp, endings)
{
	struct pair pair = PAIR();

	post_receive(pair.a, 8);
	post_op(pair.a, IBV_WR_SEND, 8);
	end_qp(pair.a, row->destroy);
	/* A packet that had already left would still find the receive. */
	expect_no_completion(pair.b->recv_cq);
	post_receive(pair.b, 8);
	expect_no_completion(pair.b->recv_cq);
	expect_no_completion(pair.a->send_cq);
	expect_no_completion(pair.a->recv_cq);
}

TEST_EACH(discarded_completions_give_their_srq_slots_back, endings)
{
	struct endpoint *a = ENDPOINT(.depth = 64);
	struct ibv_srq *srq = make_srq(a->pd, 4, 1);
	struct endpoint *b = ENDPOINT(.srq = srq);
	int slots = 0;

	connect_pair(a, b);
	for (; try_post_receive(b, 0, NULL, 0) == 0; slots++) {
		post_op(a, IBV_WR_SEND, 0);
		expect_send(a, IBV_WC_SUCCESS);
	}
	end_qp(b, row->destroy);
	while (slots--)
		assert_int_equal(try_post_receive(b, 0, NULL, 0), 0);
}

TEST(a_delivered_message_outlives_its_sender)
{
	struct pair pair = PAIR();
	uint32_t qpn = pair.b->qp->qp_num;

	fill_pattern(pair.a->buffer, 16, 1);
	post(pair.a, prepare(pair, IBV_WR_SEND, 16));
	expect_send(pair.a, IBV_WC_SUCCESS);
	release(pair.a->qp);
	release(pair.a->mr);
	memset(pair.a->buffer, 0, 16);
	assert_int_equal(expect_receive(pair.b, IBV_WC_SUCCESS).qp_num, qpn);
	expect_pattern(pair.b->buffer, 16, 1);
}

TEST(a_qp_number_is_not_reused_at_once)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	uint32_t numbers[20];

	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		struct ibv_qp *qp = ENDPOINT(.pd = pd)->qp;

		numbers[i] = qp->qp_num;
		release(qp);
		assert_in_range(numbers[i], 2, 0xfffffe);
		for (size_t earlier = 0; earlier < i; earlier++)
			assert_int_not_equal(numbers[earlier], numbers[i]);
	}
}

static size_t count_entries(const char *path)
{
	DIR *directory = opendir(path);
	size_t count = 0;

	REQUIRE(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static void use_and_close_devices(void)
{
	struct pair pair = PAIR(.channel = true);

	expect_delivery(pair.a, pair.b);
	assert_int_equal(release_all(), 0);
}

TEST(opening_and_closing_leaks_no_descriptor_or_thread)
{
	use_and_close_devices();

	size_t descriptors = count_entries("/proc/self/fd");
	size_t threads = count_entries("/proc/self/task");

	for (int i = 0; i < 20; i++)
		use_and_close_devices();
	WAIT_UNTIL(count_entries("/proc/self/fd") <= descriptors);
	WAIT_UNTIL(count_entries("/proc/self/task") <= threads);
}

/* In a peer, because the verbs leak the structures of objects that are not destroyed. */
static void close_with_live_objects(struct peer *parent, const void *argument)
{
	struct endpoint *endpoint = ENDPOINT();

	(void)argument;
	connect_peer(endpoint, parent);
	assert_int_equal(ibv_close_device(endpoint->context), 0);
	disown_inherited();
	peer_sync(parent);
	peer_linger(parent);
	expect_filled(endpoint->buffer, endpoint->size, 0);
}

TEST(closing_a_device_destroys_what_is_left_on_it)
{
	struct peer *peer = peer_start(close_with_live_objects, NULL);
	struct endpoint *a = ENDPOINT();

	give_up_quickly(a);
	connect_peer(a, peer);
	peer_sync(peer);
	memset(a->buffer, 0xff, a->size);
	post_op(a, IBV_WR_RDMA_WRITE, (uint32_t)a->size);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
}
