/* What we hold with no device open, and how a program's threads and the program itself may end. */
#include "host/habits.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_nothing_held(int descriptors)
{
	assert_int_equal(count_in_proc("task", NULL), 1);
	assert_int_equal(count_in_proc("fd", NULL), descriptors);
	assert_int_equal(count_mappings("/vb-") + count_mappings("memfd:verbena"), 0);
}

static void use_unbound_id(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	REQUIRE(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	REQUIRE(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

static void list_devices(void)
{
	ibv_free_device_list(ibv_get_device_list(NULL));
}

static void leave_objects_to_the_context(void)
{
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = ibv_alloc_pd(context);

	REQUIRE(pd && ibv_reg_mr(pd, map_memory(1 << 16, MAP_PRIVATE), 1 << 16, FULL_ACCESS));
	REQUIRE(ibv_create_cq(context, 8, NULL, NULL, 0));
	release(context);
	assert_int_equal(release_all(), 0);
}

static const struct use {
	const char *name;
	void (*run)(void);
} uses[] = {
	{ "a transfer", use_device },
	{ "an id", use_unbound_id },
	{ "a list", list_devices },
	{ "leaked objects", leave_objects_to_the_context },
};

static void use_and_count(struct peer *parent, const void *use)
{
	int descriptors = count_in_proc("fd", NULL);

	(void)parent;
	for (int round = 0; round < 3; round++) {
		((const struct use *)use)->run();
		/* It fails with EINVAL in a process that has another thread. */
		REQUIRE(!unshare(CLONE_THREAD));
		expect_nothing_held(descriptors);
	}
}

TEST_EACH(nothing_is_held_once_all_is_closed, uses)
{
	in_own_process(use_and_count, row);
}

static struct ibv_context *context_of_a_passing_id(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct rdma_cm_id *id;

	REQUIRE(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	REQUIRE(!rdma_bind_addr(id, (struct sockaddr *)&address));

	struct ibv_context *context = id->verbs;

	REQUIRE(!rdma_destroy_id(id));
	return context;
}

static void use_context_after_its_id(struct peer *parent, const void *argument)
{
	int descriptors = count_in_proc("fd", NULL);
	struct ibv_context *context = context_of_a_passing_id();

	(void)parent;
	(void)argument;
	for (int round = 0; round < 3; round++) {
		assert_int_equal(count_in_proc("task", NULL), 1);
		assert_true(device_limits(context).max_qp > 0);

		struct endpoint *a = ENDPOINT(.context = context),
				*b = ENDPOINT(.context = context);
		struct request stray;

		connect_pair(a, b);
		expect_delivery(a, b);
		stray = make_request(a, IBV_WR_RDMA_WRITE, 8);
		set_target(&stray, a->remote.buffer, ~a->remote.rkey);
		post(a, stray);
		expect_event(context, IBV_EVENT_QP_ACCESS_ERR);
		assert_int_equal(release_all(), 0);
	}
	assert_true(count_in_proc("fd", NULL) > descriptors);
	assert_ptr_equal(context_of_a_passing_id(), context);
}

TEST(a_context_from_rdma_cm_outlives_its_ids_without_a_thread)
{
	in_own_process(use_context_after_its_id, NULL);
}

static void import_and_read(struct peer *parent, const void *argument)
{
	struct {
		uint32_t pd, mr;
		uint64_t address;
	} handles;
	int cmd_fd = receive_with_descriptor(peer_socket(parent), &handles, sizeof(handles));
	struct ibv_context *context = own_context(ibv_import_device(cmd_fd));
	struct ibv_pd *pd = ibv_import_pd(context, handles.pd);
	struct ibv_mr *mr = pd ? ibv_import_mr(pd, handles.mr) : NULL;

	(void)argument;
	REQUIRE(mr);

	struct endpoint *a = ENDPOINT(.context = context, .pd = pd),
			*b = ENDPOINT(.context = context, .pd = pd);

	connect_pair(a, b);
	peer_sync(parent);
	peer_sync(parent);

	struct request read = make_request(a, IBV_WR_RDMA_READ, 100);

	set_target(&read, handles.address, mr->rkey);
	post(a, read);
	expect_send(a, IBV_WC_SUCCESS);
	expect_pattern(a->buffer, 100, 7);
}

static void export_and_close(struct peer *parent, const void *argument)
{
	static uint8_t bytes[100];
	int descriptors = count_in_proc("fd", NULL);
	struct peer *importer = peer_start(import_and_read, NULL);
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = pd ? ibv_reg_mr(pd, bytes, sizeof(bytes), FULL_ACCESS) : NULL;

	(void)parent;
	(void)argument;
	REQUIRE(mr);
	fill_pattern(bytes, sizeof(bytes), 7);
	send_with_descriptor(
		peer_socket(importer),
		(uint64_t[]){ (uint64_t)mr->handle << 32 | pd->handle, (uintptr_t)bytes },
		2 * sizeof(uint64_t), context->cmd_fd);
	peer_sync(importer);
	release(context);
	peer_sync(importer);
	peer_join(importer);
	WAIT_UNTIL(count_in_proc("task", NULL) == 1);
	expect_nothing_held(descriptors);
}

TEST(an_exporter_that_closes_its_device_stays_only_while_importers_need_it)
{
	in_own_process(export_and_close, NULL);
}

static void *open_late(void *unused)
{
	struct endpoint *a = endpoint_with(MAP_PRIVATE), *b = endpoint_with(MAP_SHARED);

	connect_pair(a, b);
	expect_delivery(a, b);
	return unused;
}

static void *outlive_main(void *main_thread)
{
	REQUIRE(!pthread_join(*(pthread_t *)main_thread, NULL));
	return open_late(NULL);
}

static atomic_bool *handler_ran;

static void use_device_at_exit(void)
{
	open_late(NULL);
	*handler_ran = true;
}

static const struct ending {
	const char *name;
	bool opens, starts_thread;
} endings[] = {
	{ "with a device open", true, false },
	{ "beside a thread that opens one", false, true },
	{ "both", true, true },
};

TEST_EACH(the_process_ends_after_pthread_exit_from_main, endings)
{
	static pthread_t main_thread, other;
	int status = -1;

	handler_ran = shared_memory(sizeof(*handler_ran));
	(void)fflush(NULL);

	pid_t child = fork();

	if (!child) {
		alarm(PATIENCE_MS / 1000);
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		REQUIRE(!atexit(use_device_at_exit));
		main_thread = pthread_self();
		if (row->opens)
			open_late(NULL);
		if (row->starts_thread)
			REQUIRE(!pthread_create(&other, NULL, outlive_main, &main_thread));
		pthread_exit(NULL);
	}
	WAIT_UNTIL(waitpid(child, &status, WNOHANG) == child);
	assert_int_equal(status, 0);
	assert_true(*handler_ran);
}

static bool cycle_objects(struct ibv_device *device, void *memory)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_comp_channel *channel = pd ? ibv_create_comp_channel(context) : NULL;
	struct ibv_cq *cq = channel ? ibv_create_cq(context, 4096, NULL, channel, 0) : NULL;
	struct ibv_mr *mr = cq ? ibv_reg_mr(pd, memory, 1 << 16, FULL_ACCESS) : NULL;
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 512, 512, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = mr ? ibv_create_qp(pd, &init) : NULL;

	return qp && !ibv_destroy_qp(qp) && !ibv_dereg_mr(mr) && !ibv_destroy_cq(cq) &&
	       !ibv_destroy_comp_channel(channel) && !ibv_dealloc_pd(pd) &&
	       !ibv_close_device(context);
}

static void *cycle_with_cancellation_pending(void *cycles)
{
	static _Alignas(4096) char memory[1 << 16];

	pthread_cancel(pthread_self());

	struct ibv_device **devices = ibv_get_device_list(NULL);

	*(int *)cycles += devices && cycle_objects(devices[0], memory);
	ibv_free_device_list(devices);
	use_unbound_id();
	++*(int *)cycles;
	pthread_testcancel();
	return NULL;
}

TEST(no_control_verb_is_a_cancellation_point)
{
	pthread_t thread;
	void *result;
	int cycles = 0;

	REQUIRE(!pthread_create(&thread, NULL, cycle_with_cancellation_pending, &cycles));
	REQUIRE(!pthread_join(thread, &result));
	assert_ptr_equal(result, PTHREAD_CANCELED);
	assert_int_equal(cycles, 2);
	use_device();
}

static void *transfer_with_cancellation_pending(void *argument)
{
	struct endpoint *endpoint = argument;
	struct ibv_wc wc;

	pthread_cancel(pthread_self());
	post_op(endpoint, IBV_WR_RDMA_WRITE, LONG_MESSAGE);
	while (!ibv_poll_cq(endpoint->send_cq, 1, &wc))
		sched_yield();
	return wc.status ? NULL : endpoint;
}

static void be_a_target(struct peer *parent, const void *argument)
{
	(void)argument;
	connect_peer(endpoint_with(MAP_SHARED), parent);
	peer_linger(parent);
}

TEST(posting_and_polling_are_no_cancellation_points)
{
	struct peer *target = peer_start(be_a_target, NULL);
	struct endpoint *endpoint = endpoint_with(MAP_PRIVATE);
	pthread_t thread;
	void *result;

	connect_peer(endpoint, target);
	REQUIRE(!pthread_create(&thread, NULL, transfer_with_cancellation_pending, endpoint));
	REQUIRE(!pthread_join(thread, &result));
	assert_ptr_equal(result, endpoint);
}

static atomic_int cycles_done;

static void *cycle_for_ever(void *device)
{
	void *memory =
		mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	while (cycle_objects(device, memory))
		cycles_done++;
	_exit(EXIT_FAILURE);
}

static void exit_beside_busy_threads(struct peer *parent, const void *argument)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	pthread_t thread;

	(void)parent;
	for (int i = 0; i < 3; i++)
		REQUIRE(devices && !pthread_create(&thread, NULL, cycle_for_ever, devices[0]));
	WAIT_UNTIL(cycles_done > *(const int *)argument);
	exit(EXIT_SUCCESS);
}

TEST(verbs_work_until_an_exiting_process_is_gone)
{
	for (int round = 0; round < 20; round++)
		in_own_process(exit_beside_busy_threads, &round);
}

static void *take_cq_event(void *argument)
{
	struct endpoint *endpoint = argument;
	struct ibv_comp_channel *channel = endpoint->channel;
	struct ibv_cq *cq;
	void *cq_context;

	ibv_get_cq_event(channel, &cq, &cq_context);
	return NULL;
}

static void *take_async_event(void *context)
{
	struct ibv_async_event event;

	ibv_get_async_event(context, &event);
	return NULL;
}

/* The threads of this process that are blocked in read(). */
static size_t count_sleepers(void)
{
	glob_t threads;
	size_t count = 0;

	REQUIRE(!glob("/proc/self/task/*/syscall", 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		int fd = open(threads.gl_pathv[i], O_RDONLY | O_CLOEXEC);
		char text[128] = "", *rest;

		/* This thread is in read() too, of this very descriptor. */
		if (read(fd, text, sizeof(text) - 1) > 0 && isdigit(*text))
			count +=
				strtol(text, &rest, 10) == SYS_read && strtol(rest, NULL, 16) != fd;
		close(fd);
	}
	globfree(&threads);
	return count;
}

static void close_under_waiters(struct peer *parent, const void *argument)
{
	struct endpoint *endpoint = ENDPOINT(.channel = true);
	const uint32_t stale_event[4] = { 5, 5, 2, 0 };
	int copies[] = { dup(endpoint->channel->fd), dup(endpoint->context->async_fd) };
	pthread_t threads[2];

	(void)parent;
	(void)argument;
	REQUIRE(!pthread_create(&threads[0], NULL, take_cq_event, endpoint));
	REQUIRE(!pthread_create(&threads[1], NULL, take_async_event, endpoint->context));
	WAIT_UNTIL(count_sleepers() == 2);
	assert_int_equal(release_all(), 0);
	/* As if each had been read just before its object, and then the context, went. */
	for (int i = 0; i < 2; i++)
		REQUIRE(write(copies[i], stale_event, sizeof(stale_event)) > 0);
	for (int i = 0; i < 2; i++) {
		void *result;

		WAIT_UNTIL(!readable_within(copies[i], 0));
		REQUIRE(!pthread_cancel(threads[i]) && !pthread_join(threads[i], &result));
		assert_ptr_equal(result, PTHREAD_CANCELED);
	}
	use_device();
}

TEST(a_thread_that_waits_for_an_event_survives_the_closing_of_its_context)
{
	in_own_process(close_under_waiters, NULL);
}
