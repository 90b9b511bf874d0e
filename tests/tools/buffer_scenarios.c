/* Programs for memory checkers, which talk to a forked peer. Those named "bug-..." have one. */
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ends.h"

struct card {
	uint32_t qp_num, rkey;
	uint64_t address;
};

static struct ibv_pd *pd;
static struct end end;
static struct card peer;
static int line;
static bool is_child;

static void meet(void)
{
	char byte = 0;

	require(write(line, &byte, 1) == 1 && read(line, &byte, 1) == 1);
}

static void begin(unsigned access)
{
	int ends[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	is_child = !fork();
	line = ends[is_child];
	close(ends[!is_child]);
	pd = open_pd();
	end = make_end(pd, is_child ? REMOTE : access, NULL);
	if (is_child)
		memset(end.bytes, 7, SIZE);

	struct card own = { end.qp->qp_num, end.mr->rkey, (uintptr_t)end.bytes };

	require(write(line, &own, sizeof(own)) == sizeof(own));
	require(read(line, &peer, sizeof(peer)) == sizeof(peer));
	connect_to(&end, peer.qp_num);
	meet();
}

static void finish(void)
{
	int status;

	meet();
	free_end(&end);
	close_pd(pd);
	close(line);
	if (is_child)
		exit(0);
	require(wait(&status) > 0 && !status);
}

static void expect_sevens(uint32_t offset, uint32_t length)
{
	for (uint32_t i = 0; i < length; i++)
		require(end.bytes[offset + i] == 7);
}

static void receive_from_child(uint32_t length)
{
	if (is_child)
		post_send(&end, length);
	else
		post_receive(&end, SIZE);
	await_completion(&end);
	expect_sevens(0, length);
}

static void sends(void)
{
	begin(LOCAL);
	receive_from_child(8);
	receive_from_child(SIZE);
	finish();
}

/* A card sends padding without complaint. */
static void padding(void)
{
	begin(LOCAL);
	if (is_child)
		post_receive(&end, SIZE);
	else
		post_send(&end, SIZE);
	await_completion(&end);
	finish();
}

static void writes(void)
{
	begin(REMOTE);
	if (is_child) {
		post(&end,
		     (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE,
					   .wr.rdma = { peer.address, peer.rkey } },
		     0, SIZE);
		await_completion(&end);
	}
	meet();
	expect_sevens(0, SIZE);
	finish();
}

static void fetches(void)
{
	begin(LOCAL);
	if (!is_child) {
		post(&end,
		     (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ,
					   .wr.rdma = { peer.address, peer.rkey } },
		     8, SIZE - 8);
		await_completion(&end);
		post(&end,
		     (struct ibv_send_wr){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
					   .wr.atomic = { peer.address, 0, 0, peer.rkey } },
		     0, 8);
		await_completion(&end);
		expect_sevens(0, SIZE);
	}
	finish();
}

/* Many programs leave everything to exit(). */
static void left_open(void)
{
	begin(LOCAL);
	receive_from_child(SIZE);
	post_receive(&end, SIZE);
	meet();
	if (!is_child)
		wait(NULL);
	exit(0);
}

static void bug_beyond_the_message(void)
{
	begin(LOCAL);
	receive_from_child(SIZE / 2);
	if (!is_child && end.bytes[SIZE / 2] == 7)
		puts("seven");
	finish();
}

static void bug_beyond_the_block(void)
{
	begin(REMOTE);
	if (!is_child)
		((volatile char *)end.bytes)[end.mr->length] = 0;
	finish();
}

static void bug_leak(void)
{
	begin(LOCAL);
	if (!is_child)
		for (int i = 0; i < 10; i++)
			*(volatile char *)malloc(1000) = 0; /* NOLINT(clang-analyzer-unix.Malloc) */
	finish();
}

int main(int count, char **arguments)
{
	require(count > 1);
	return run_scenarios(arguments,
			     (const struct scenario[]){
				     { "sends", sends },
				     { "padding", padding },
				     { "writes", writes },
				     { "fetches", fetches },
				     { "left-open", left_open },
				     { "bug-beyond-the-message", bug_beyond_the_message },
				     { "bug-beyond-the-block", bug_beyond_the_block },
				     { "bug-leak", bug_leak },
				     { NULL, NULL },
			     });
}
