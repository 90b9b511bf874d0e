/* Programs that close every descriptor, reuse the numbers, or run out of them. */
#include "host/habits.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	FIRST = 3,
	NUMBERS = 640
};

static const char contents[] = "the program's own";

static void close_by_closefrom(void)
{
	closefrom(FIRST);
}

static void close_one_by_one(void)
{
	for (int fd = FIRST; fd < NUMBERS; fd++)
		close(fd);
}

static void close_by_syscall(void)
{
	REQUIRE(!syscall(SYS_close_range, FIRST, ~0U, 0));
}

/* As a Go program or io_uring does, where no shim sees it. */
static void close_unseen(void)
{
	long (*libc_syscall)(long, ...) = dlsym(dlopen("libc.so.6", RTLD_NOW), "syscall");

	REQUIRE(libc_syscall && !libc_syscall(SYS_close_range, FIRST, ~0U, 0));
}

static void close_nothing(void)
{
}

static const struct closing {
	const char *name;
	void (*close_all)(void);
	bool is_seen;
} closings[] = {
	{ "closefrom", close_by_closefrom, true }, { "close", close_one_by_one, true },
	{ "syscall", close_by_syscall, true },	   { "dup2 alone", close_nothing, true },
	{ "unseen", close_unseen, false },
};

/* Puts one file at every number. */
static void take_every_number(const struct closing *closing)
{
	REQUIRE(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }));
	closing->close_all();

	int file = memfd_create("own", 0);

	REQUIRE(write(file, contents, sizeof(contents)) == sizeof(contents));
	for (int fd = FIRST; fd < NUMBERS; fd++)
		REQUIRE(fd == file || dup2(file, fd) == fd);
}

static void expect_every_number_untouched(void)
{
	struct flock lock = { .l_type = F_WRLCK };
	char found[2 * sizeof(contents)];

	for (int fd = FIRST; fd < NUMBERS; fd++) {
		note_case("descriptor %d", fd);
		assert_int_equal(pread(fd, found, sizeof(found), 0), sizeof(contents));
		assert_string_equal(found, contents);
		assert_int_equal(lseek(fd, 0, SEEK_CUR), sizeof(contents));
	}
	REQUIRE(!fcntl(open("/proc/self/fd/3", O_RDWR | O_CLOEXEC), F_OFD_GETLK, &lock));
	assert_int_equal(lock.l_type, F_UNLCK);
}

static void start_daemon(struct peer *parent, const void *closing)
{
	(void)parent;
	take_every_number(closing);
	use_device();
	expect_every_number_untouched();
}

TEST_EACH(a_daemon_opens_a_device_after_its_parent_has_closed_one, closings)
{
	use_device();
	in_own_process(start_daemon, row);
}

TEST_EACH(a_daemon_opens_a_device_while_its_parent_has_one, closings)
{
	struct endpoint *a = ENDPOINT(.channel = true), *b = ENDPOINT();

	connect_pair(a, b);
	in_own_process(start_daemon, row);
	expect_delivery(a, b);
}

static void close_with_device_open(struct peer *parent, const void *argument)
{
	const struct closing *closing = argument;
	struct endpoint *a = ENDPOINT(.channel = true), *b = ENDPOINT(.channel = true);
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	(void)parent;
	REQUIRE(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	connect_pair(a, b);
	REQUIRE(!ibv_req_notify_cq(b->recv_cq, 0));
	expect_delivery(a, b);
	REQUIRE(!ibv_req_notify_cq(b->recv_cq, 0));
	take_every_number(closing);
	if (closing->is_seen)
		expect_delivery(a, b);

	/* These may fail, as they would on a card whose descriptor is gone. */
	struct ibv_cq *cq = ibv_create_cq(a->context, 10000, NULL, NULL, 0);

	post_receive(b, 8);
	try_post(a, make_request(a, IBV_WR_SEND, 8));
	if (cq)
		ibv_destroy_cq(cq);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
	assert_int_equal(release_all(), 0);
	use_device();
	expect_every_number_untouched();
}

TEST_EACH(numbers_that_are_reused_under_an_open_device_are_left_alone, closings)
{
	in_own_process(close_with_device_open, row);
}

static void close_standard_descriptors(struct peer *parent, const void *argument)
{
	(void)parent;
	(void)argument;
	close(STDIN_FILENO);

	struct ibv_context *context = open_device(0);

	/* As on rdma-core, the context's own descriptor takes the number. */
	assert_int_equal(context->cmd_fd, STDIN_FILENO);
}

TEST(our_own_descriptors_take_no_low_numbers)
{
	in_own_process(close_standard_descriptors, NULL);
}

static void send_without_descriptors(struct peer *parent, const void *argument)
{
	struct endpoint *sender = ENDPOINT();

	(void)argument;
	use_up_descriptors();
	connect_peer(sender, parent);
	post_op(sender, IBV_WR_SEND, 4096);
	expect_send(sender, IBV_WC_SUCCESS);

	struct request stray = make_request(sender, IBV_WR_RDMA_WRITE, 8);

	set_target(&stray, sender->remote.buffer, ~sender->remote.rkey);
	peer_sync(parent);
	post(sender, stray);
	expect_send(sender, IBV_WC_REM_ACCESS_ERR);
}

TEST(a_sender_at_its_descriptor_limit_loses_no_event)
{
	struct peer *sender = peer_start(send_without_descriptors, NULL);
	struct endpoint *receiver = ENDPOINT(.channel = true);

	move_to(receiver, IBV_QPS_INIT);
	post_receive(receiver, 4096);
	REQUIRE(!ibv_req_notify_cq(receiver->recv_cq, 0));
	connect_peer(receiver, sender);
	REQUIRE(readable_within(receiver->channel->fd, PATIENCE_MS));
	expect_receive(receiver, IBV_WC_SUCCESS);
	peer_sync(sender);
	expect_event(receiver->context, IBV_EVENT_QP_ACCESS_ERR);
}

static const struct sharing {
	const char *name;
	int flag;
} sharings[] = { { "private pages", MAP_PRIVATE }, { "shared mapping", MAP_SHARED } };

static void request_without_descriptors(struct peer *parent, const void *argument)
{
	struct endpoint *endpoint = endpoint_with(MAP_PRIVATE);

	(void)argument;
	use_up_descriptors();
	connect_peer(endpoint, parent);
	request_everything(endpoint, parent);
}

TEST_EACH(a_requester_at_its_descriptor_limit_reaches_all_memory, sharings)
{
	struct peer *requester = peer_start(request_without_descriptors, NULL);
	struct endpoint *endpoint = endpoint_with(row->flag);

	connect_peer(endpoint, requester);
	answer_everything(endpoint, requester);
}
