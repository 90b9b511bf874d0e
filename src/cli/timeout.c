/* Reports on a run that has hung, and ends it. */
#include "cli/timeout.h"

#include <dirent.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cluster/keeper.h"
#include "cli/report.h"
#include "cli/snapshot.h"
#include "cli/spool_file.h"
#include "cli/timeline.h"

enum {
	MOST_WAITS = 50,
	MOST_QPS = 16,
	EVENTS_OF_A_QP = 8,
	REPORT_SECONDS = 20,
	/* A process in the kernel, or of another user, may not die. */
	KILLING_ROUNDS = 500,
	DEEPEST_TREE = 4096,
};

static pid_t *spared;
static size_t spared_count;

/* 0 if the process is gone, is spared, or is the watcher of a spool, which ends by itself. */
static pid_t parent_of(pid_t pid)
{
	for (size_t i = 0; i < spared_count; i++) {
		if (spared[i] == pid)
			return 0;
	}

	char *path = vb_text("/proc/%d/stat", pid);
	FILE *file = fopen(path, "re");
	char line[512] = "";

	free(path);
	if (!file)
		return 0;
	line[fread(line, 1, sizeof(line) - 1, file)] = '\0';
	fclose(file);

	/* The line is "PID (NAME) STATE PARENT ...", and the name may hold any character. */
	const char *end = strrchr(line, ')');

	if (!end || strlen(end) < strlen(") S 1") || strstr(line, " (" VB_WATCHER_NAME ") "))
		return 0;
	return (pid_t)strtol(end + strlen(") S "), NULL, 10);
}

/* Returns whether any visit returned true. */
static bool visit_children(bool (*visit)(pid_t child))
{
	DIR *listing = opendir("/proc");
	bool any = false;

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && parent_of(pid) == getpid())
			any |= visit(pid);
	}
	if (listing)
		closedir(listing);
	return any;
}

static bool spare(pid_t child)
{
	spared = reallocarray(spared, spared_count + 1, sizeof(*spared));
	if (!spared)
		vb_die(VB_EXIT_SETUP, "out of memory");
	spared[spared_count++] = child;
	return true;
}

void vb_spare_present_children(void)
{
	visit_children(spare);
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
	for (int depth = 0; pid > 0 && depth < DEEPEST_TREE; depth++) {
		pid = parent_of(pid);
		if (pid == ancestor)
			return true;
	}
	return false;
}

static void print_moments(const struct vb_moment *last, uint64_t now)
{
	const struct vb_moment *moments[EVENTS_OF_A_QP];
	size_t count = 0;

	for (; last && count < EVENTS_OF_A_QP; last = last->previous)
		moments[count++] = last;
	while (count--) {
		const struct vb_trace_event *event = moments[count]->event;
		struct vb_phrase line = { 0 };

		vb_say_duration(&line, now - event->time);
		vb_say(&line, " ago: ");
		vb_say_moment(&line, moments[count]);
		if (vb_moment_is_of_request(moments[count]))
			vb_say(&line, ", %" PRIu64 " bytes, wr_id %" PRIu64, event->length,
			       event->wr_id);
		vb_log("  %s", line.text);
	}
}

/* Prints each QP once, and only so many. */
static void print_qp(struct vb_timeline *timeline, int32_t pid, uint32_t qpn)
{
	static unsigned printed;
	struct vb_track *track = vb_timeline_find_qp(timeline, pid, qpn, VB_TRACE_ANY_DEVICE);

	if (!track || !track->last || printed++ >= MOST_QPS)
		return;
	vb_log("last events of QP %#x of pid %d:", qpn, pid);
	print_moments(track->last, vb_clock_read(CLOCK_MONOTONIC));
	track->last = NULL;
}

/* Returns whether any is of a QP. */
static bool print_waits(const struct vb_snapshot *snapshot, pid_t run)
{
	bool names_a_qp = false;
	size_t count = 0;

	for (size_t i = 0; i < snapshot->wait_count; i++) {
		struct vb_phrase line = { 0 };

		if (!descends_from(snapshot->waits[i].pid, run) || count++ >= MOST_WAITS)
			continue;
		vb_say_wait(&line, &snapshot->waits[i]);
		vb_log("%s", line.text);
		names_a_qp |= snapshot->waits[i].qpn != 0;
	}
	if (count > MOST_WAITS)
		vb_log("and %zu more", count - MOST_WAITS);
	if (!count)
		vb_log("no request waits, and no thread sleeps in a verb");
	return names_a_qp;
}

static void report(struct vb_spool *trace, pid_t run)
{
	struct vb_timeline timeline = { 0 };
	struct vb_snapshot snapshot = { 0 };

	vb_snapshot_join_fabric();
	vb_snapshot_renew(&snapshot);
	vb_snapshot_pause(&snapshot);
	vb_snapshot_renew(&snapshot);
	if (trace)
		vb_timeline_load(&timeline, trace);
	if (print_waits(&snapshot, run)) {
		for (size_t i = 0; i < snapshot.wait_count; i++) {
			const struct vb_wait_row *wait = &snapshot.waits[i];

			if (!descends_from(wait->pid, run))
				continue;
			print_qp(&timeline, wait->pid, wait->qpn);
			print_qp(&timeline, wait->peer_pid, wait->peer);
		}
	} else {
		/* The program may be polling for a message that never comes, on any of its QPs. */
		for (size_t i = 0; i < snapshot.qp_count; i++) {
			if (descends_from(snapshot.qps[i].pid, run))
				print_qp(&timeline, snapshot.qps[i].pid, snapshot.qps[i].number);
		}
	}
	vb_timeline_free(&timeline);
	vb_snapshot_free(&snapshot);
}

/* In a child, so that whatever state the fabric is in, the run still ends. */
static void report_apart(struct vb_spool *trace)
{
	pid_t run = getpid();
	pid_t reporter = fork();
	sigset_t none;

	if (reporter > 0)
		waitpid(reporter, NULL, 0);
	if (reporter)
		return;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGALRM, SIG_DFL);
	alarm(REPORT_SECONDS);
	report(trace, run);
	exit(EXIT_SUCCESS);
}

static bool is_keeper(pid_t pid)
{
	char *path = vb_text("/proc/%d/comm", pid), name[sizeof(VB_KEEPER_NAME "\n")] = "";
	FILE *file = fopen(path, "re");
	bool is_named =
		file && fgets(name, sizeof(name), file) && !strcmp(name, VB_KEEPER_NAME "\n");

	free(path);
	if (file)
		fclose(file);
	return is_named;
}

/*
 * Only children are signalled, because no other process's id is sure to stay its own. We adopt the
 * children of those that die, so every descendant has its turn. Returns whether it still ran.
 * A cluster's keeper comes to us only when its command has died, and is then clearing up.
 */
static bool kill_child(pid_t child)
{
	siginfo_t end = { .si_pid = 0 };

	return !waitid(P_PID, (id_t)child, &end, WEXITED | WNOHANG | WNOWAIT) && !end.si_pid &&
	       (is_keeper(child) || !kill(child, SIGKILL));
}

void vb_time_out(uint64_t limit, struct vb_spool *trace)
{
	struct vb_phrase time = { 0 };

	vb_say_duration(&time, limit);
	vb_log("the run has not ended after %s", time.text);
	report_apart(trace);

	/*
	 * It takes two quiet rounds, because we may adopt a process just after we have passed it.
	 */
	for (int round = 0, quiet = 0; round < KILLING_ROUNDS && quiet < 2; round++) {
		quiet = visit_children(kill_child) ? 0 : quiet + 1;
		usleep(10 * VB_MILLISECOND / VB_MICROSECOND);
	}
}
