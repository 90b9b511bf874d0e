/*
 * Resolves COUNT peers on one UD endpoint. Prints the bytes held per peer with nothing freed, after
 * cm_free and after ah_free too; then the bytes of one plain verbs AH. Each peer is an endpoint of
 * a second process.
 */
#include "../examples/dat_common.h"

#include <infiniband/verbs.h>
#include <malloc.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	MOST_PEERS = 50000,
	/* Resolutions under way at once. */
	WINDOW = 16,
	/* For the last receipts to be answered. */
	SETTLE_US = 100000,
};

static void require(int condition, const char *what)
{
	if (!condition) {
		perror(what);
		exit(1);
	}
}

/* What a mapping's shared file takes up, whoever touched it. 0 if the file has no name. */
static unsigned long kilobytes_of_file(char *mapping)
{
	char *path = strchr(mapping, '/');
	struct stat status;

	if (!path)
		return 0;
	path[strcspn(path, "\n")] = 0;
	return stat(path, &status) ? 0 : (unsigned long)status.st_blocks / 2;
}

/* Writable memory that is not malloc's: static tables, handles, stacks and the device's files. */
static double mapped_bytes(void)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	char line[512], permissions[8];
	unsigned long start, end, offset, kilobytes, total = 0;
	bool by_pages = false;

	require(maps != NULL, "/proc/self/smaps");
	while (fgets(line, sizeof(line), maps)) {
		if (sscanf(line, "%lx-%lx %7s %lx", &start, &end, permissions, &offset) == 4) {
			kilobytes = permissions[3] == 's' ? kilobytes_of_file(line) : 0;
			total += offset ? 0 : kilobytes;
			by_pages = !kilobytes && permissions[1] == 'w' && !strstr(line, "[heap]");
		} else if (by_pages && sscanf(line, "Rss: %lu", &kilobytes) == 1) {
			total += kilobytes;
		}
	}
	fclose(maps);
	return (double)total * 1024;
}

static double held_bytes(void)
{
	return mapped_bytes() + (double)mallinfo2().uordblks;
}

static void be_the_peers(size_t count, int parent)
{
	struct adapter adapter = open_adapter();
	DAT_CONN_QUAL qualifier;
	DAT_PSP_HANDLE psp;
	DAT_EP_HANDLE *eps = calloc(count, sizeof(*eps));

	/* Before the measurement starts: their QP numbers take room in the fabric's file. */
	require(eps != NULL, "calloc");
	for (size_t i = 0; i < count; i++)
		eps[i] = create_ud_endpoint(&adapter);
	must(dat_psp_create_any(adapter.ia, &qualifier, adapter.requests, DAT_PSP_CONSUMER_FLAG,
				&psp));
	require(write(parent, &qualifier, sizeof(qualifier)) == sizeof(qualifier), "write");
	for (size_t i = 0; i < count; i++) {
		accept_next(&adapter, eps[i], "a peer's name");
		await(adapter.connections, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
	}
	require(read(parent, &qualifier, 1) == 0, "read");
	must(dat_ia_close(adapter.ia, DAT_CLOSE_ABRUPT_FLAG));
	free(eps);
}

static void resolve(const struct adapter *adapter, DAT_EP_HANDLE ep, DAT_CONN_QUAL qualifier,
		    DAT_IB_EXTENSION_EVENT_DATA *peers, size_t count)
{
	for (size_t started = 0, done = 0; done < count; done++) {
		for (; started < count && started < done + WINDOW; started++)
			must(dat_ep_connect(ep, adapter->address, qualifier, TIMEOUT_US, 0, NULL,
					    DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));

		DAT_EVENT event =
			await(adapter->connections, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);

		peers[done] = extension_of(&event);
	}
	usleep(SETTLE_US);
}

static double bytes_of_a_verbs_ah(size_t count)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_ah_attr route = { .is_global = 1, .port_num = 1 };

	require(pd && !ibv_query_gid(context, 1, 0, &route.grh.dgid), "opening the device");

	double before = held_bytes();

	for (size_t i = 0; i < count; i++)
		require(ibv_create_ah(pd, &route) != NULL, "ibv_create_ah");

	double bytes = (held_bytes() - before) / (double)count;

	ibv_close_device(context);
	ibv_free_device_list(devices);
	return bytes;
}

/* The first peer starts threads and maps the other process, which is no cost of each peer. */
static void measure(size_t count, DAT_CONN_QUAL qualifier)
{
	DAT_IB_EXTENSION_EVENT_DATA *peers = calloc(count, sizeof(*peers));
	struct adapter adapter = open_adapter();
	DAT_EP_HANDLE ep = create_ud_endpoint(&adapter);
	double held[3];

	require(peers != NULL, "calloc");
	resolve(&adapter, ep, qualifier, peers, 1);

	double before = held_bytes();

	resolve(&adapter, ep, qualifier, peers, count);
	held[0] = held_bytes();
	for (size_t i = 0; i < count; i++)
		must(dat_ib_ud_cm_free(ep, peers[i].context));
	held[1] = held_bytes();
	for (size_t i = 0; i < count; i++)
		must(dat_ib_ud_ah_free(ep, &peers[i].remote_ah));
	held[2] = held_bytes();
	for (size_t i = 0; i < 3; i++)
		printf("%.2f\n", (held[i] - before) / (double)count);
	printf("%.2f\n", bytes_of_a_verbs_ah(count));
	must(dat_ia_close(adapter.ia, DAT_CLOSE_ABRUPT_FLAG));
	free(peers);
}

int main(int argc, char **argv)
{
	size_t count = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
	DAT_CONN_QUAL qualifier;
	int ends[2], status;

	if (count < 1 || count > MOST_PEERS) {
		fprintf(stderr, "Usage: dat_peers COUNT\n");
		return 2;
	}
	/*
	 * All that malloc hands out, in any thread, then lies in the one heap that it reports on.
	 */
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_MAX, 0);
	require(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "socketpair");

	pid_t child = fork();

	require(child >= 0, "fork");
	close(ends[child != 0]);
	if (!child) {
		be_the_peers(count + 1, ends[1]);
		return 0;
	}
	require(read(ends[0], &qualifier, sizeof(qualifier)) == sizeof(qualifier), "read");
	measure(count, qualifier);
	close(ends[0]);
	return waitpid(child, &status, 0) != child || status;
}
