/* An MPI program that checks every byte that it receives. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
	LARGEST_MESSAGE = 16 << 20,
	LARGEST_BLOCK = 1 << 20,
	/* Collectives and one-sided calls try every fifth power of two. */
	BLOCK_STEP = 32,
};

static int rank, ranks, left, right;
static uint8_t *outgoing, *incoming;

static void fail(const char *what, size_t size, size_t at)
{
	fprintf(stderr, "rank %d: %s of size %zu is wrong at %zu\n", rank, what, size, at);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Differs between senders, receivers and sizes, and does not repeat from page to page. */
static uint8_t pattern(int from, int to, size_t size, size_t at)
{
	uint32_t seed = (uint32_t)(from * ranks + to + 1) * 7919 + (uint32_t)size * 31;

	return (uint8_t)((seed + (uint32_t)at) * UINT32_C(2654435761) >> 24);
}

static void fill(uint8_t *bytes, size_t size, int from, int to)
{
	for (size_t at = 0; at < size; at++)
		bytes[at] = pattern(from, to, size, at);
}

static void check(const char *what, const uint8_t *bytes, size_t size, int from, int to)
{
	for (size_t at = 0; at < size; at++) {
		if (bytes[at] != pattern(from, to, size, at))
			fail(what, size, at);
	}
}

/* Fresh buffers each time, so that registration caches meet memory that was freed and reused. */
static void pass_round_the_ring(size_t size)
{
	uint8_t *sent = malloc(size), *received = calloc(1, size + 1);

	if (!sent || !received)
		abort();
	fill(sent, size, rank, right);
	MPI_Sendrecv(sent, (int)size, MPI_BYTE, right, 0, received, (int)size, MPI_BYTE, left, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	check("a message", received, size, left, rank);
	if (received[size])
		fail("the byte after a message", size, size);
	free(sent);
	free(received);
}

static void reduce(size_t size)
{
	size_t count = (size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
	uint64_t *terms = (void *)outgoing, *sums = (void *)incoming;

	for (size_t i = 0; i < count; i++)
		terms[i] = (i + size) * (uint64_t)(rank + 1);
	MPI_Allreduce(terms, sums, (int)count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (size_t i = 0; i < count; i++) {
		if (sums[i] != (i + size) * (uint64_t)(ranks * (ranks + 1) / 2))
			fail("an allreduce", size, i);
	}
}

static void exchange_with_all(size_t size)
{
	for (int peer = 0; peer < ranks; peer++)
		fill(outgoing + peer * size, size, rank, peer);
	MPI_Alltoall(outgoing, (int)size, MPI_BYTE, incoming, (int)size, MPI_BYTE, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		check("an all-to-all", incoming + peer * size, size, peer, rank);
}

/* Each rank puts to its right, then gets what its left was given. */
static void put_and_get(MPI_Win window, const uint8_t *exposed, size_t size)
{
	fill(outgoing, size, rank, right);
	MPI_Win_fence(0, window);
	MPI_Put(outgoing, (int)size, MPI_BYTE, right, 0, (int)size, MPI_BYTE, window);
	MPI_Win_fence(0, window);
	check("a put", exposed, size, left, rank);
	MPI_Get(incoming, (int)size, MPI_BYTE, left, 0, (int)size, MPI_BYTE, window);
	MPI_Win_fence(0, window);
	check("a get", incoming, size, (left + ranks - 1) % ranks, left);
}

static void use_a_window(void)
{
	static uint8_t exposed[LARGEST_BLOCK];
	MPI_Win window;

	MPI_Win_create(exposed, sizeof(exposed), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	for (size_t size = 1; size <= LARGEST_BLOCK; size *= BLOCK_STEP)
		put_and_get(window, exposed, size);
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	outgoing = calloc((size_t)ranks, LARGEST_BLOCK);
	incoming = calloc((size_t)ranks, LARGEST_BLOCK);
	if (!outgoing || !incoming)
		abort();

	for (size_t size = 1; size <= LARGEST_MESSAGE; size *= 2)
		pass_round_the_ring(size);
	for (size_t size = 1; size <= LARGEST_BLOCK; size *= BLOCK_STEP) {
		reduce(size);
		exchange_with_all(size);
	}
	use_a_window();

	MPI_Finalize();
	free(outgoing);
	free(incoming);
	printf("rank %d of %d passed as process %d\n", rank, ranks, getpid());
	return 0;
}
