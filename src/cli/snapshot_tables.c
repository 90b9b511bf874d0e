/* A snapshot for a person. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/snapshot.h"
#include "transport/words.h"

/* Only a cluster's tables have this column. */
static int node_width;

static void print_node(const char *name)
{
	if (node_width)
		printf("%-*s ", node_width, *name ? name : "-");
}

static void measure_nodes(const struct vb_snapshot *snapshot)
{
	size_t longest = 0;

	for (size_t i = 0; i < snapshot->process_count; i++)
		longest = VB_MAX(longest, strlen(snapshot->processes[i].node));
	node_width = longest ? (int)VB_MAX(longest, strlen("NODE")) : 0;
}

static void start_table(void)
{
	putchar('\n');
	print_node("NODE");
}

/* A program chooses its own name, which must not drive the terminal. */
static void print_program(const struct vb_identity *identity)
{
	for (size_t i = 0; i < sizeof(identity->program) && identity->program[i]; i++) {
		unsigned char byte = (unsigned char)identity->program[i];

		if (byte < ' ' || byte > '~' || byte == '\\')
			printf("\\x%02x", byte);
		else
			putchar(byte);
	}
}

static void print_process(const struct vb_process_row *row)
{
	uint64_t bytes = 0;
	uint64_t drops = 0;

	print_node(row->node);
	printf("%-8d", row->identity.pid);
	for (int kind = 0; kind < VB_TRAFFIC_KINDS; kind++) {
		printf(" %10" PRIu64, row->total[kind].requests);
		bytes += row->total[kind].bytes;
	}
	for (int reason = 0; reason < VB_DROPS; reason++)
		drops += row->drops[reason];
	printf(" %10.1f %7" PRIu64 " %10.0f %8.1f  ", (double)bytes / 1e6, drops,
	       row->requests_per_second, row->bytes_per_second / 1e6);
	print_program(&row->identity);
	putchar('\n');
}

static void print_queue(struct vb_queue_use queue, const char *suffix)
{
	struct vb_phrase text = { 0 };

	vb_say(&text, "%u/%u%s", queue.used, queue.depth, suffix);
	printf(" %-14s", text.text);
}

static void print_qp(const struct vb_qp_row *row)
{
	struct vb_phrase peer = { 0 };

	print_node(row->node);
	printf("%-8d %#-9x %-9s %-10s %-5s", row->pid, row->number, row->device,
	       vb_word_for_type(row->type), vb_word_for_state(row->state));
	print_queue(row->send, "");
	print_queue(row->receive, row->has_srq ? " SRQ" : "");
	if (row->has_peer) {
		vb_say(&peer, "%#x at ", row->peer);
		vb_say_gid(&peer, row->peer_gid.raw);
	}
	printf(" %s%s\n", row->has_peer ? peer.text : "-", row->on_wire ? " by wire" : "");
}

static void print_mr(const struct vb_mr_row *row)
{
	struct vb_phrase access = { 0 };

	vb_say_access(&access, row->access);
	print_node(row->node);
	printf("%-8d %#-10x %-9s 0x%-12" PRIx64 " %12" PRIu64 " %-7s %s\n", row->pid, row->key,
	       row->device, row->address, row->length, row->reached, access.text);
}

void vb_snapshot_print_tables(const struct vb_snapshot *snapshot)
{
	if (!snapshot->process_count) {
		printf("No process is using fabric '%s'.\n", vb_settings()->fabric);
		return;
	}
	measure_nodes(snapshot);
	print_node("NODE");
	printf("%-8s %10s %10s %10s %10s %10s %7s %10s %8s  %s\n", "PID", "SENDS", "WRITES",
	       "READS", "ATOMICS", "MB", "DROPS", "REQUESTS/S", "MB/S", "PROGRAM");
	for (size_t i = 0; i < snapshot->process_count; i++)
		print_process(&snapshot->processes[i]);
	if (snapshot->qp_count) {
		start_table();
		printf("%-8s %-9s %-9s %-10s %-5s %-14s %-14s %s\n", "PID", "QP", "DEVICE", "TYPE",
		       "STATE", "SENDS", "RECEIVES", "PEER");
	}
	for (size_t i = 0; i < snapshot->qp_count; i++)
		print_qp(&snapshot->qps[i]);
	if (snapshot->mr_count) {
		start_table();
		printf("%-8s %-10s %-9s %-14s %12s %-7s %s\n", "PID", "KEY", "DEVICE", "ADDRESS",
		       "BYTES", "REACHED", "ACCESS");
	}
	for (size_t i = 0; i < snapshot->mr_count; i++)
		print_mr(&snapshot->mrs[i]);
	if (snapshot->wait_count)
		puts("\nWAITING");
	for (size_t i = 0; i < snapshot->wait_count; i++) {
		struct vb_phrase line = { 0 };

		vb_say_wait(&line, &snapshot->waits[i]);
		puts(line.text);
	}
}
