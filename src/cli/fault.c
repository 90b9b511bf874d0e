/* verbena fault: gives rules to the programs that are running in a fabric. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/fault_options.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "fabric/cluster.h"
#include "fabric/keeper.h"
#include "fabric/notices.h"

/* A process that is stopped cannot answer. */
#define LONGEST_WAIT (2 * VB_SECOND)

static struct vb_notice *notices;
static size_t notice_count;
static uint64_t seed;
static bool has_seed;

static void add_notice(const struct vb_rule *rule)
{
	static size_t capacity;

	if (notice_count == capacity) {
		capacity = 2 * capacity + 1;
		notices = reallocarray(notices, capacity, sizeof(*notices));
	}
	if (!notices)
		vb_die(VB_EXIT_SETUP, "out of memory");
	notices[notice_count] = (struct vb_notice){ 0 };
	memcpy(notices[notice_count++].text, rule->text, sizeof(rule->text));
}

static void read_file(const struct vb_option *option VB_UNUSED, const char *value)
{
	vb_require_rule_file(value, add_notice);
}

static void choose_seed(const struct vb_option *option, const char *value)
{
	seed = vb_require_seed(option->name, value);
	has_seed = true;
}

static void list(const struct vb_option *option VB_UNUSED, const char *value VB_UNUSED)
{
	puts("Rules:\n"
	     "  fail:verb=CALL[,errno=ENOMEM]   The call fails, and does nothing\n"
	     "  complete:status=RETRY_EXC_ERR   The request fails, and its QP with it\n"
	     "  drop:rate=0.01                  Packets are lost\n"
	     "  delay:us=500                    Requests leave late\n"
	     "  reorder                         A packet is late, and later ones pass it\n"
	     "  corrupt                         A bit of the payload flips, and no error says so\n"
	     "  port-down, port-up, gid-change, cq-overrun, device-fatal\n"
	     "  partition, heal                 Paths are cut, or are whole again\n"
	     "  latency:us=100[,jitter=20]      Paths take this long each way\n"
	     "  bandwidth:gbps=10               Paths carry no more than this\n"
	     "  power-off:node=NAME             A node's processes end, and its peers hear "
	     "nothing\n"
	     "  clear                           Ends the rules before it\n"
	     "\n"
	     "Keys:\n"
	     "  nth=N, every=N or rate=P        Which calls, requests or packets\n"
	     "  device=NAME, qp=N, opcode=NAME  Only these\n"
	     "  node=NAME, peer=NAME, rail=N    Only there. Outside a cluster, a peer is an "
	     "address\n"
	     "  pid=N, program=NAME             Only these processes\n"
	     "  way=in or way=out               Only that direction of a path\n"
	     "  after=TIME                      Not before, such as 250ms\n"
	     "\n"
	     "Calls, each with the error that it gives by default:");
	for (int call = 0; call < VB_CALLS; call++)
		printf("  %-31s %s\n", vb_calls[call].name, strerror(vb_calls[call].usual_error));
	vb_finish();
}

static const struct vb_option options[] = {
	{ "--fabric", "NAME", "Act on this fabric instead of the default one", "VERBENA_FABRIC",
	  vb_apply_setting },
	{ "--faults", "FILE", "Take rules from this file, one on each line", NULL, read_file },
	{ "--seed", "N", "Make the faults that have a rate strike as they did before", NULL,
	  choose_seed },
	{ "--list", NULL, "Show the kinds of fault, their keys, and the calls that can fail", NULL,
	  list },
	{ 0 },
};

static size_t find_processes(vb_pid ids[VB_MAX_PROCESSES])
{
	size_t count = 0;

	for (uint32_t slot = 0; slot < vb_fabric->process_count; slot++) {
		vb_pid id = vb_process_id(&vb_fabric->processes[slot]);

		if (id && vb_process_alive(id))
			ids[count++] = id;
	}
	return count;
}

static void await_answer(vb_pid id, uint64_t deadline)
{
	const struct vb_process *process = vb_process_get(id);

	while (vb_process_alive(id) && (process->attention & VB_ATTENTION_NOTICE)) {
		if (vb_now() > deadline) {
			vb_log("process %d does not answer; it will get the fault when it runs",
			       process->linux_pid);
			return;
		}
		nanosleep(&(struct timespec){ .tv_nsec = VB_MILLISECOND }, NULL);
	}
}

/* As VERBENA_NODES has them, which a command outside the cluster lacks. */
static char *node_names(void)
{
	char *names = vb_text("%s", "");

	for (uint32_t node = 1; node <= vb_fabric->records[VB_RECORD_NODE].count; node++) {
		char *longer = vb_text("%s%s%s", names, *names && *vb_node_name(node) ? "," : "",
				       vb_node_name(node));

		free(names);
		names = longer;
	}
	return names;
}

static bool has_pid(const vb_pid *ids, size_t count, int32_t pid)
{
	while (count && vb_process_get(ids[count - 1])->identity.pid != pid)
		count--;
	return count;
}

/* A rule that could never strike would pass for a program that survived it. */
static void require_targets(const vb_pid *ids, size_t count, unsigned rails)
{
	char *nodes = node_names();
	struct vb_rule rule;

	for (size_t i = 0; i < notice_count; i++) {
		vb_require_rule(&rule, "rule", notices[i].text);
		vb_require_rule_places(&rule, nodes, rails);
		if (rule.process.pid && !has_pid(ids, count, rule.process.pid))
			vb_die(VB_EXIT_USAGE,
			       "rule %s: process %d has no device open; 'verbena status' shows "
			       "those that have",
			       rule.text, rule.process.pid);
	}
	free(nodes);
}

static void post(const char *fabric)
{
	static vb_pid ids[VB_MAX_PROCESSES];
	size_t count = find_processes(ids);
	unsigned cluster_rails = vb_keeper_count_rails();

	if (!count && !cluster_rails)
		vb_die(VB_EXIT_SETUP,
		       "no program is running in fabric %s; to start one with a fault, use "
		       "'verbena run --fault'",
		       fabric);
	require_targets(ids, count, cluster_rails ? cluster_rails : VB_MAX_DEVICES);

	uint64_t now = vb_now();

	for (size_t i = 0; i < notice_count; i++) {
		notices[i].posted_at = now;
		notices[i].seed = seed + i;
	}

	int err = vb_notices_post(notices, notice_count);

	if (err)
		vb_die(VB_EXIT_SETUP, "cannot write to fabric %s: %s", fabric, strerror(err));

	/* List the processes again. One that joins after this reads the notices by itself. */
	count = find_processes(ids);
	for (size_t i = 0; i < count; i++)
		vb_process_alert(ids[i], (enum vb_attention)VB_ATTENTION_NOTICE);
	for (size_t i = 0; i < count; i++)
		await_answer(ids[i], now + LONGEST_WAIT);
	if (cluster_rails && !vb_keeper_attend())
		vb_die(VB_EXIT_SETUP, "the cluster has not taken up the rules: %s",
		       errno == ENOENT ? "it has ended" : strerror(errno));
}

static void inject(char **operands)
{
	struct vb_settings settings;
	struct vb_error error;

	for (struct vb_rule rule; *operands; operands++) {
		vb_require_rule(&rule, "rule", *operands);
		add_notice(&rule);
	}
	if (!notice_count)
		vb_die(VB_EXIT_USAGE, "no rule given; try 'verbena fault port-down', or --list");
	if (!has_seed)
		seed = vb_fresh_seed();
	vb_require_settings(&settings);
	if (!vb_fabric_open(&error))
		vb_die(VB_EXIT_SETUP, "%s", error.text);
	post(settings.fabric);
}

const struct vb_command vb_fault_command = {
	.name = "fault",
	.operands = "RULE...",
	.summary = "Inject faults into the programs that are running in a fabric",
	.option_tables = (const struct vb_option *const[]){ options, NULL },
	.run = inject,
};
