/*
 * Registers BYTES of touched memory, and starts IMPORTERS new processes, one after the other.
 * Each prints the microseconds of its one ibv_import_mr(), so none gains from an earlier import.
 */
#include "timing.h"

#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct offer {
	int cmd_fd;
	uint32_t pd_handle, mr_handle;
};

static void time_import(void)
{
	struct offer offer;

	require(read(STDIN_FILENO, &offer, sizeof(offer)) == sizeof(offer), "read");
	struct ibv_context *context = ibv_import_device(offer.cmd_fd);
	require(context, "ibv_import_device");
	struct ibv_pd *pd = ibv_import_pd(context, offer.pd_handle);
	require(pd, "ibv_import_pd");

	uint64_t start = nanoseconds();
	struct ibv_mr *mr = ibv_import_mr(pd, offer.mr_handle);
	uint64_t elapsed = nanoseconds() - start;

	require(mr, "ibv_import_mr");
	printf("%f\n", elapsed / 1e3);
	ibv_unimport_mr(mr);
	ibv_unimport_pd(pd);
	require(!ibv_close_device(context), "ibv_close_device");
}

/* Spawns, because a fork would copy the registered memory. */
static void run_importer(char *program, int channel, const struct offer *offer)
{
	char *arguments[] = { program, "importer", NULL };
	pid_t importer;
	int status;

	require(write(channel, offer, sizeof(*offer)) == sizeof(*offer), "write");
	check(posix_spawn(&importer, "/proc/self/exe", NULL, NULL, arguments, environ),
	      "posix_spawn");
	require(waitpid(importer, &status, 0) == importer, "waitpid");
	if (status)
		exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "importer")) {
		time_import();
		return 0;
	}
	if (argc != 3)
		usage("BYTES IMPORTERS");
	size_t length = number_between(argv[1], 1, SIZE_MAX);
	uint32_t importers = number_between(argv[2], 1, UINT32_MAX);
	void *memory =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(memory != MAP_FAILED, "mmap");
	memset(memory, 1, length);

	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_mr *mr = register_memory(pd, memory, length,
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	/* Unlike the original, a duplicate stays open across exec. */
	struct offer offer = { dup(pd->context->cmd_fd), pd->handle, mr->handle };
	int channel[2];

	require(offer.cmd_fd >= 0, "dup");
	require(!pipe(channel) && dup2(channel[0], STDIN_FILENO) >= 0, "pipe");
	while (importers--)
		run_importer(argv[0], channel[1], &offer);
	return 0;
}
