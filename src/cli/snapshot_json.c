/* A snapshot for a program: one JSON object on one line. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/json.h"
#include "cli/snapshot.h"
#include "transport/words.h"

static void print_process(const void *item)
{
	const struct vb_process_row *row = item;
	char program[sizeof(row->identity.program) + 1] = "";

	memcpy(program, row->identity.program, sizeof(row->identity.program));
	printf("\"pid\": %d, \"program\": ", row->identity.pid);
	vb_json_write_string(stdout, program);
	vb_write_node_field(stdout, row->node);
	for (int kind = 0; kind < VB_TRAFFIC_KINDS; kind++)
		printf(", \"%s\": {\"requests\": %" PRIu64 ", \"bytes\": %" PRIu64 "}",
		       vb_traffic_names[kind], row->total[kind].requests, row->total[kind].bytes);
	for (int reason = 0; reason < VB_DROPS; reason++)
		printf("%s\"%s\": %" PRIu64, reason ? ", " : ", \"dropped\": {",
		       vb_drop_names[reason], row->drops[reason]);
	printf("}, \"requests_per_second\": %.0f, \"bytes_per_second\": %.0f",
	       row->requests_per_second, row->bytes_per_second);
}

static void print_qp(const void *item)
{
	const struct vb_qp_row *row = item;
	struct vb_phrase gid = { 0 };

	printf("\"pid\": %d, \"qp_num\": %u, \"device\": \"%s\", \"type\": \"%s\", "
	       "\"state\": \"%s\", \"send_queue\": {\"used\": %u, \"depth\": %u}, "
	       "\"receive_queue\": {\"used\": %u, \"depth\": %u, \"shared\": %s}, \"peer\": ",
	       row->pid, row->number, row->device, vb_word_for_type(row->type),
	       vb_word_for_state(row->state), row->send.used, row->send.depth, row->receive.used,
	       row->receive.depth, row->has_srq ? "true" : "false");
	vb_say_gid(&gid, row->peer_gid.raw);
	if (row->has_peer)
		printf("{\"qp_num\": %u, \"gid\": \"%s\", \"link\": \"%s\"}", row->peer, gid.text,
		       row->on_wire ? "wire" : "local");
	else
		printf("null");
	vb_write_node_field(stdout, row->node);
}

static void print_mr(const void *item)
{
	const struct vb_mr_row *row = item;
	struct vb_phrase access = { 0 };

	vb_say_access(&access, row->access);
	printf("\"pid\": %d, \"key\": %u, \"device\": \"%s\", \"address\": %" PRIu64
	       ", \"length\": %" PRIu64 ", \"access\": \"%s\", \"reached\": \"%s\", "
	       "\"shared_bytes\": %" PRIu64,
	       row->pid, row->key, row->device, row->address, row->length, access.text,
	       row->reached, row->shared_bytes);
	vb_write_node_field(stdout, row->node);
}

static void print_number(const char *name, int64_t number)
{
	if (number)
		printf("\"%s\": %" PRId64 ", ", name, number);
	else
		printf("\"%s\": null, ", name);
}

static void print_wait(const void *item)
{
	const struct vb_wait_row *row = item;

	print_number("pid", row->pid);
	print_number("thread", row->thread);
	print_number("qp_num", row->qpn);
	print_number("peer_pid", row->peer_pid);
	print_number("peer_qp_num", row->peer);
	printf("\"seconds\": %.3f, \"waiter\": ", (double)row->duration / VB_SECOND);
	vb_json_write_string(stdout, row->waiter.text);
	printf(", \"cause\": ");
	vb_json_write_string(stdout, row->cause.text);
}

static void print_list(const char *name, const void *rows, size_t count, size_t size,
		       void (*print)(const void *row))
{
	printf(", \"%s\": [", name);
	for (size_t i = 0; i < count; i++) {
		printf("%s{", i ? ", " : "");
		print((const char *)rows + i * size);
		putchar('}');
	}
	putchar(']');
}

void vb_snapshot_print_json(const struct vb_snapshot *snapshot)
{
	printf("{\"fabric\": ");
	vb_json_write_string(stdout, vb_settings()->fabric);
	print_list("processes", snapshot->processes, snapshot->process_count,
		   sizeof(*snapshot->processes), print_process);
	print_list("qps", snapshot->qps, snapshot->qp_count, sizeof(*snapshot->qps), print_qp);
	print_list("mrs", snapshot->mrs, snapshot->mr_count, sizeof(*snapshot->mrs), print_mr);
	print_list("waits", snapshot->waits, snapshot->wait_count, sizeof(*snapshot->waits),
		   print_wait);
	puts("}");
}
