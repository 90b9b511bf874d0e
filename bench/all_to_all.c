/* Prints the microseconds that one MPI all-to-all takes, with blocks of SIZE bytes. */
#include "timing.h"

#include <mpi.h>
#include <string.h>

enum {
	WARM_UP = 20
};

int main(int argc, char **argv)
{
	int rank, ranks;
	uint64_t start = 0;

	MPI_Init(&argc, &argv);
	if (argc != 3)
		usage("SIZE REPEATS");
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	int size = (int)number_between(argv[1], 1, 1 << 20);
	int repeats = (int)number_between(argv[2], 1, 1 << 30);
	size_t total = (size_t)ranks * size;
	unsigned char *sent = malloc(total), *received = malloc(total);

	require(sent && received, "malloc");
	for (int round = 0; round < WARM_UP + repeats; round++) {
		if (round == WARM_UP)
			start = nanoseconds();
		memset(sent, round + rank, total);
		MPI_Alltoall(sent, size, MPI_BYTE, received, size, MPI_BYTE, MPI_COMM_WORLD);
		for (int peer = 0; peer < ranks; peer++)
			check(received[(size_t)peer * size] == (uint8_t)(round + peer) ? 0
										       : EBADMSG,
			      "MPI_Alltoall");
	}
	if (!rank)
		printf("time %f\n", (double)(nanoseconds() - start) / 1e3 / repeats);
	free(sent);
	free(received);
	MPI_Finalize();
	return 0;
}
