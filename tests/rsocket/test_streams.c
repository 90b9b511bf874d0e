#include "rsocket/sockets.h"

enum {
	STREAM_BYTES = 300000,
	ROUNDS = 6,
};

static char sent[2][STREAM_BYTES], received[2][STREAM_BYTES];

static int random_socket(void)
{
	int fd = open_socket();

	set_option(fd, SOL_SOCKET, SO_SNDBUF, (int)random_size(1 << 18));
	set_option(fd, SOL_SOCKET, SO_RCVBUF, (int)random_size(1 << 18));
	set_option(fd, SOL_RDMA, RDMA_SQSIZE, (int)random_size(1023));
	set_option(fd, SOL_RDMA, RDMA_RQSIZE, (int)random_size(1023));
	set_option(fd, SOL_RDMA, RDMA_INLINE, (int)random_size(256));
	return fd;
}

static struct pair random_pair(int round)
{
	int server = random_socket();

	note_case("round %d", round);
	fill_pattern(sent, sizeof(sent), random_next());
	memset(received, 0, sizeof(received));
	return join(random_socket(), server);
}

/* Moves some of the rest of `stream` with one call of a random form. Returns how much. */
static size_t move_some(int fd, char *stream, size_t done, bool sending, int flags)
{
	size_t length = 1 + random_size(STREAM_BYTES - done - 1), split = random_below(length + 1);
	struct iovec parts[] = { { stream + done, split },
				 { NULL, 0 },
				 { stream + done + split, length - split } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT_OF(parts) };
	size_t form = random_below(flags ? 2 : 3);
	ssize_t moved;

	if (form == 0 && sending)
		moved = rsendto(fd, stream + done, length, flags, NULL, 0);
	else if (form == 0)
		moved = rrecvfrom(fd, stream + done, length, flags, NULL, NULL);
	else if (form == 1)
		moved = sending ? rsendmsg(fd, &message, flags) : rrecvmsg(fd, &message, flags);
	else
		moved = (sending ? rwritev : rreadv)(fd, parts, COUNT_OF(parts));
	if (moved < 0 && errno == EAGAIN && flags)
		return 0;
	assert_in_range(moved, sending && !flags ? length : 1, length);
	return moved;
}

/* Of the four jobs on a pair, job N sends or receives stream N / 2. */
static size_t do_job(const struct pair *pair, size_t job, size_t done, int flags)
{
	bool sending = job % 2 == 0;
	int fd = job == 0 || job == 3 ? pair->client : pair->server;

	return move_some(fd, (sending ? sent : received)[job / 2], done, sending, flags);
}

static void finish_job(size_t job, void *pair)
{
	for (size_t done = 0; done < STREAM_BYTES;)
		done += do_job(pair, job, done, 0);
}

TEST(four_blocking_threads_keep_both_streams_intact)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct pair pair = random_pair(round);

		run_threads(4, finish_job, &pair);
		assert_memory_equal(received, sent, sizeof(sent));
	}
}

TEST(any_order_of_nonblocking_calls_keeps_both_streams_intact)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct pair pair = random_pair(round);
		size_t done[4] = { 0 };
		struct wait wait = { 0 };

		while (done[1] < STREAM_BYTES || done[3] < STREAM_BYTES) {
			size_t job = random_below(4);

			for (size_t calls = 1 + random_size(30); calls && done[job] < STREAM_BYTES;
			     calls--)
				done[job] += do_job(&pair, job, done[job], MSG_DONTWAIT);
			/* A side whose jobs are over may still owe the other credits. */
			events_of(job % 2 ? pair.client : pair.server, 0, 0);
			REQUIRE(keep_waiting(&wait));
		}
		assert_memory_equal(received, sent, sizeof(sent));
	}
}

TEST(a_sender_gets_no_further_than_the_receive_buffer)
{
	int server = open_socket();

	set_option(server, SOL_SOCKET, SO_RCVBUF, 5000);

	struct pair pair = join(open_socket(), server);
	assert_int_equal(rsend(pair.client, sent, 6000, MSG_DONTWAIT), 5000);
	EXPECT_ERRNO(rsend(pair.client, sent, 1, MSG_DONTWAIT), EAGAIN);
	assert_int_equal(events_of(pair.client, POLLOUT, QUIET_MS), 0);
	assert_int_equal(rrecv(pair.server, received, 5000, MSG_WAITALL), 5000);
	assert_int_equal(events_of(pair.client, POLLOUT, PATIENCE_MS), POLLOUT);
}

TEST(peeking_leaves_the_data)
{
	struct pair pair = connected_pair();
	char text[8] = "";

	EXPECT_ERRNO(rrecv(pair.server, text, 4, MSG_PEEK | MSG_DONTWAIT), EAGAIN);
	send_text(pair.client, "abcdef");
	assert_int_equal(rrecv(pair.server, text, 4, MSG_PEEK), 4);
	assert_string_equal(text, "abcd");
	expect_text(pair.server, "abcdef");
}

static void sync_streams(int from, int to)
{
	send_text(from, "sync");
	expect_text(to, "sync");
}

TEST(a_direct_write_spans_mappings_and_precedes_later_data)
{
	struct pair pair = connected_pair();
	size_t half = 50000;

	fill_pattern(sent, sizeof(sent), 1);
	EXPECT_ERRNO(riomap(pair.server, received[0], half, PROT_WRITE, 0, 0), ENOMEM);
	set_option(pair.server, SOL_RDMA, RDMA_IOMAPSIZE, 2);
	assert_int_equal(riomap(pair.server, received[0], half, PROT_WRITE, 0, 100), 100);
	assert_int_equal(riomap(pair.server, received[1], half, PROT_WRITE, 0, 100 + half),
			 100 + half);
	sync_streams(pair.server, pair.client);

	EXPECT_ERRNO(riowrite(pair.client, sent, 1, 99, 0), EINVAL);
	assert_int_equal(riowrite(pair.client, sent, 2 * half + 1, 100, 0), 2 * half);
	sync_streams(pair.client, pair.server);
	assert_memory_equal(received[0], sent[0], half);
	assert_memory_equal(received[1], sent[0] + half, half);
}

TEST(an_unmapped_buffer_is_out_of_reach_and_frees_its_slot)
{
	int server = open_socket();

	set_option(server, SOL_RDMA, RDMA_IOMAPSIZE, 1);
	/* Small, so that announcements meet the end of the ring at many places. */
	set_option(server, SOL_SOCKET, SO_SNDBUF, 4099);

	struct pair pair = join(open_socket(), server);
	for (int round = 0; round < 300; round++) {
		char *byte = &received[0][round], value = (char)round;
		off_t offset = riomap(pair.server, byte, 1, PROT_WRITE, 0, -1);

		sync_streams(pair.server, pair.client);
		assert_int_equal(riowrite(pair.client, &value, 1, offset, 0), 1);
		sync_streams(pair.client, pair.server);
		assert_int_equal(*byte, value);
		assert_int_equal(riounmap(pair.server, byte, 1), 0);
		EXPECT_ERRNO(riounmap(pair.server, byte, 1), EINVAL);
		sync_streams(pair.server, pair.client);
		EXPECT_ERRNO(riowrite(pair.client, &value, 1, offset, 0), EINVAL);
	}
}
