/* Starts a copy of the program on every node, and labels each line of its output. */
#include "cli/cluster/each.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cluster/client.h"
#include "cli/environment.h"
#include "cli/report.h"

enum {
	STREAMS = 2,
	LONGEST_LINE = 1 << 14, /* a longer one is broken */
	PIPE_BYTES = 1 << 20,	/* the most that a pipe can be made to hold */
};

struct stream {
	int fd; /* -1 once it has ended */
	size_t length;
	char line[LONGEST_LINE];
};

static struct stream streams[VB_MAX_NODES][STREAMS];
static int connections[VB_MAX_NODES];

static void print_line(uint32_t rank, int which, size_t length)
{
	struct stream *stream = &streams[rank][which];
	FILE *to = which ? stderr : stdout;
	static char labelled[LONGEST_LINE + sizeof(struct vb_node_key) + sizeof("[] \n")];
	size_t size = (size_t)sprintf(labelled, "[%s] ", vb_node_name(rank + 1));

	memcpy(labelled + size, stream->line, length);
	size += length;
	if (stream->line[length - 1] != '\n')
		labelled[size++] = '\n';
	fwrite(labelled, 1, size, to);
	stream->length -= length;
	memmove(stream->line, stream->line + length, stream->length);
}

static void end_stream(uint32_t rank, int which)
{
	struct stream *stream = &streams[rank][which];

	if (stream->length)
		print_line(rank, which, stream->length);
	close(stream->fd);
	stream->fd = -1;
}

/* Returns how many bytes there were. */
static size_t copy_some(uint32_t rank, int which)
{
	struct stream *stream = &streams[rank][which];
	ssize_t size =
		read(stream->fd, stream->line + stream->length, LONGEST_LINE - stream->length);

	if (!size)
		end_stream(rank, which);
	if (size <= 0)
		return 0;
	stream->length += (size_t)size;
	for (const char *end; (end = memchr(stream->line, '\n', stream->length));)
		print_line(rank, which, (size_t)(end - stream->line) + 1);
	if (stream->length == LONGEST_LINE)
		print_line(rank, which, LONGEST_LINE);
	fflush(stdout);
	return (size_t)size;
}

/* Copies what is in the pipes now, however fast something that is left running writes. */
static void drain(uint32_t rank)
{
	for (int which = 0; which < STREAMS; which++) {
		for (size_t total = 0, size = 1; size && total < PIPE_BYTES; total += size)
			size = copy_some(rank, which);
	}
}

static void set_number(const char *name, uint32_t number)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", number);
	vb_environment_set(name, text);
}

static void start_copy(uint32_t rank, char **arguments, int input)
{
	int given[1 + STREAMS] = { input };

	for (int which = 0; which < STREAMS; which++) {
		int ends[2];

		if (pipe2(ends, O_CLOEXEC) || fcntl(ends[0], F_SETFL, O_NONBLOCK))
			vb_die(VB_EXIT_SETUP, "cannot make a pipe: %s", strerror(errno));
		streams[rank][which].fd = ends[0];
		given[1 + which] = ends[1];
	}
	set_number("VERBENA_RANK", rank);
	connections[rank] = vb_client_start(rank + 1, arguments, given, true);
	for (int which = 0; which < STREAMS; which++)
		close(given[1 + which]);
}

static void start_copies(const struct vb_topology *topology, char **arguments)
{
	uint8_t network =
		topology->has_namespaces ? VB_NETWORK_OF_NAMESPACES : VB_NETWORK_OF_LOOPBACK;
	int null = open("/dev/null", O_RDONLY | O_CLOEXEC);

	set_number("VERBENA_SIZE", topology->node_count);
	vb_environment_set("VERBENA_FIRST_ADDRESS",
			   inet_ntoa((struct in_addr){ htonl(vb_node_address(network, 1, 1)) }));
	for (uint32_t rank = 0; rank < topology->node_count; rank++)
		start_copy(rank, arguments, rank ? null : STDIN_FILENO);
	close(null);
}

struct tally {
	uint32_t running, succeeded;
	int failure;
};

/* A node that loses its power is a fault that the user asked for, and the others must go on. */
static void finish_copy(uint32_t rank, struct tally *tally)
{
	const char *name = vb_node_name(rank + 1);
	int status;
	bool has_ended = vb_client_finish(connections[rank], &status);

	connections[rank] = -1;
	tally->running--;
	drain(rank);
	if (!has_ended)
		tally->failure =
			vb_client_report_loss(rank + 1) ? 0 : W_EXITCODE(VB_EXIT_NODE_LOST, 0);
	else if (!status)
		tally->succeeded++;
	else if (WIFSIGNALED(tally->failure = status))
		fprintf(stderr, "verbena: the program on %s was killed by signal %d\n", name,
			WTERMSIG(status));
	else
		fprintf(stderr, "verbena: the program on %s failed with status %d\n", name,
			WEXITSTATUS(status));
}

/* `ready` has each copy's streams, and then its connection. */
static void serve_copies(const struct pollfd *ready, size_t count, struct tally *tally)
{
	for (size_t i = 0; i < count && !tally->failure; i++) {
		uint32_t rank = (uint32_t)(i / (STREAMS + 1));
		int which = (int)(i % (STREAMS + 1));

		if (ready[i].revents && which < STREAMS)
			copy_some(rank, which);
		else if (ready[i].revents)
			finish_copy(rank, tally);
	}
}

int vb_run_on_each(const struct vb_topology *topology, char **arguments)
{
	static struct pollfd ready[VB_MAX_NODES * (STREAMS + 1) + 1];
	const uint32_t count = topology->node_count;
	const size_t last = (size_t)count * (STREAMS + 1);
	struct tally tally = { .running = count };

	ready[last] = (struct pollfd){ vb_client_catch_signals(), POLLIN, 0 };
	start_copies(topology, arguments);
	while (tally.running && !tally.failure) {
		for (size_t i = 0; i < last; i++) {
			size_t rank = i / (STREAMS + 1), which = i % (STREAMS + 1);

			ready[i] = (struct pollfd){ which < STREAMS ? streams[rank][which].fd
								    : connections[rank],
						    POLLIN, 0 };
		}
		if (poll(ready, last + 1, -1) < 0)
			continue;
		if (ready[last].revents)
			vb_client_relay(ready[last].fd, connections, count);
		serve_copies(ready, last, &tally);
	}
	for (uint32_t rank = 0; rank < count; rank++) {
		drain(rank);
		for (int which = 0; which < STREAMS; which++)
			end_stream(rank, which);
	}
	if (fflush(stdout) || ferror(stdout))
		vb_die(VB_EXIT_SETUP, "cannot write the output: %s", strerror(errno));
	return tally.failure || tally.succeeded ? tally.failure : W_EXITCODE(VB_EXIT_NODE_LOST, 0);
}
