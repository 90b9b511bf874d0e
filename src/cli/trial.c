/* Runs the program once in a process group of its own, and reads what the run left behind. */
#include "cli/trial.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/behaviours.h"
#include "base/clock.h"
#include "base/journal.h"
#include "check/settings.h"
#include "cli/check_options.h"
#include "cli/check_summary.h"
#include "cli/environment.h"
#include "cli/fault_options.h"
#include "cli/findings.h"
#include "cli/frames.h"
#include "cli/junit.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "cli/suppressions.h"
#include "cli/text.h"
#include "fault/values.h"

#define SHORTEST_TIME_LIMIT (5 * VB_SECOND)

enum {
	SHOWN_OUTPUT_BYTES = 64 << 10
};

enum file {
	TALLY,
	FINDINGS,
	JOURNAL,
	OUTPUT,
	FILES
};

static char **program;
static char *directory, *paths[FILES];
static pid_t command;
static sigset_t awaited, original_mask;
static uint64_t time_limit; /* 0 for none */
static struct vb_trial first;
static struct vb_suppressions known; /* the first run's errors and crashes */

uint64_t vb_require_time(const struct vb_option *option, const char *value)
{
	struct vb_error error;
	uint64_t time;

	if (!vb_read_time(&time, value, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", option->name, error.text);
	if (!time)
		vb_die(VB_EXIT_USAGE, "%s: use a time that is more than 0", option->name);
	return time;
}

uint64_t vb_require_count(const struct vb_option *option, const char *value)
{
	struct vb_error error;
	uint64_t count;

	if (!vb_read_number(&count, value, 1, UINT32_MAX, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", option->name, error.text);
	return count;
}

static void choose_time_limit(const struct vb_option *option, const char *value)
{
	time_limit = vb_require_time(option, value);
}

const struct vb_option vb_trial_options[] = {
	{ "--timeout", "TIME", "A longer run has hung (default: by the first run, at least 5s)",
	  NULL, choose_time_limit },
	{ 0 },
};

static void remove_files(void)
{
	if (getpid() != command)
		return;
	for (int file = 0; file < FILES; file++)
		unlink(paths[file]);
	rmdir(directory);
}

/* The files go at exit, and when a signal ends the command. */
static void prepare_files(void)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE };
	const char *parent = getenv("TMPDIR");

	sigemptyset(&awaited);
	signal(SIGCHLD, SIG_DFL);
	sigaddset(&awaited, SIGCHLD);
	for (size_t i = 0; i < VB_COUNT(endings); i++) {
		struct sigaction action;

		if (!sigaction(endings[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&awaited, endings[i]);
	}
	sigprocmask(SIG_BLOCK, &awaited, &original_mask);

	directory = vb_text("%s/verbena-trials-XXXXXX", parent && *parent == '/' ? parent : "/tmp");
	if (!mkdtemp(directory))
		vb_die(VB_EXIT_SETUP, "cannot make %s: %s", directory, strerror(errno));
	for (int file = 0; file < FILES; file++)
		paths[file] = vb_text("%s/%d", directory, file);
	command = getpid();
	atexit(remove_files);
	vb_environment_set(VB_TALLY_VARIABLE, paths[TALLY]);
	vb_environment_set(VB_ERRORS_VARIABLE, paths[FINDINGS]);
	vb_environment_set(VB_CRASHES_VARIABLE, "1");
	unsetenv(VB_REPORT_VARIABLE);
	vb_summarize_no_checks();
}

/* A new file, in case something that the last run started still has the old one. */
static int renew(enum file file, off_t size)
{
	unlink(paths[file]);

	int fd = open(paths[file], O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
	int err = fd < 0 ? errno : size ? posix_fallocate(fd, 0, size) : 0;

	if (err)
		vb_die(VB_EXIT_SETUP, "cannot write %s: %s", paths[file], strerror(err));
	return fd;
}

_Noreturn static void become(struct vb_trial_plan plan, int output)
{
	struct vb_rule rule;

	setpgid(0, 0);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	if (!freopen("/dev/null", "r", stdin))
		vb_die(VB_EXIT_SETUP, "cannot open /dev/null: %s", strerror(errno));
	if (plan.seed)
		vb_environment_set(VB_SEED_VARIABLE, plan.seed);
	if (plan.rule) {
		vb_require_rule(&rule, "rule", plan.rule);
		vb_pass_on_rule(&rule);
	}
	if (plan.hostile) {
		vb_environment_set(VB_HOSTILE_VARIABLE, plan.hostile);
		vb_environment_set(VB_JOURNAL_VARIABLE, paths[JOURNAL]);
	}
	vb_run_command.run(program);
	vb_finish();
}

/* Leaves the child a zombie, which keeps its group's id from being given to another. */
static bool has_ended(pid_t child)
{
	siginfo_t info = { 0 };

	return waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

static void die_of(int signal_number, pid_t child)
{
	kill(-child, SIGKILL);
	remove_files();
	raise(signal_number);
	sigprocmask(SIG_UNBLOCK, &awaited, NULL);
}

static bool ends_by(pid_t child, uint64_t deadline)
{
	for (uint64_t now; !has_ended(child);) {
		if ((now = vb_now()) >= deadline)
			return false;

		const struct timespec wait = vb_timespec(VB_MIN(deadline - now, 60 * VB_SECOND));
		int arrived = sigtimedwait(&awaited, NULL, &wait);

		if (arrived > 0 && arrived != SIGCHLD)
			die_of(arrived, child);
	}
	return true;
}

static bool is_crash(const json_t *finding)
{
	return vb_finding_has(finding, "check", "crash");
}

static void read_findings(struct vb_trial *trial)
{
	json_t *all = vb_findings_read(paths[FINDINGS]);

	trial->findings = json_array();
	for (size_t i = 0; i < json_array_size(all); i++) {
		json_t *finding = json_array_get(all, i);

		if (!is_crash(finding) &&
		    (vb_suppressions_match(vb_given_suppressions(), finding) ||
		     json_object_get(finding, "suppressed")))
			continue;
		if (vb_finding_has(finding, "check", "leak"))
			trial->leaks += vb_number_of(finding, "count");
		else if ((is_crash(finding) || vb_finding_has(finding, "severity", "error")) &&
			 !vb_suppressions_match(&known, finding))
			json_array_append(trial->findings, finding);
	}
	json_decref(all);
}

/* A shell reports its command's crash as a status. */
static int crash_behind(int status)
{
	int number = status - 128;

	return number == SIGSEGV || number == SIGABRT || number == SIGBUS || number == SIGFPE ||
			       number == SIGILL
		       ? number
		       : 0;
}

struct vb_trial vb_trial_run(struct vb_trial_plan plan)
{
	struct vb_trial trial = { 0 };
	int tally = renew(TALLY, sizeof(struct vb_tally));
	int output = renew(OUTPUT, 0);
	uint64_t start = vb_now();
	int status = 0;

	close(renew(FINDINGS, 0));
	close(renew(JOURNAL, 0));
	fflush(NULL);

	pid_t child = fork();

	if (child < 0)
		vb_die(VB_EXIT_SETUP, "cannot start a process: %s", strerror(errno));
	if (!child)
		become(plan, output);
	setpgid(child, child);
	trial.hung = !ends_by(child, time_limit ? start + time_limit : VB_NEVER);
	trial.duration = vb_now() - start;
	kill(-child, SIGKILL);
	kill(child, SIGKILL);
	waitpid(child, &status, 0);
	trial.status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
	trial.signal = WIFSIGNALED(status) ? WTERMSIG(status) : crash_behind(trial.status);

	if (pread(tally, trial.calls, sizeof(trial.calls), 0) != sizeof(trial.calls))
		vb_die(VB_EXIT_SETUP, "cannot read %s", paths[TALLY]);
	close(tally);
	close(output);
	read_findings(&trial);
	if (isatty(STDERR_FILENO))
		fputs("\r\033[K", stderr);
	return trial;
}

void vb_trial_free(struct vb_trial *trial)
{
	json_decref(trial->findings);
}

void vb_trial_announce(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	if (!isatty(STDERR_FILENO))
		fputc('\n', stderr);
}

char *vb_trial_output(size_t lines)
{
	FILE *file = fopen(paths[OUTPUT], "re");
	static char tail[SHOWN_OUTPUT_BYTES + 1];
	size_t length = 0;
	struct vb_draft output;

	if (file) {
		/* This fails, and leaves us at the start, if the file is shorter. */
		fseek(file, -SHOWN_OUTPUT_BYTES, SEEK_END);
		length = fread(tail, 1, SHOWN_OUTPUT_BYTES, file);
		fclose(file);
	}
	length -= length && tail[length - 1] == '\n';
	tail[length] = '\0';

	char *start = tail + length;

	while (start > tail && (start[-1] != '\n' || --lines))
		start--;
	vb_draft_open(&output);
	for (char *tab = start; (tab = strchr(tab, '\t'));)
		*tab = ' ';
	while (length && start)
		vb_print_line(output.out, "%s", strsep(&start, "\n"));
	return vb_draft_close(&output);
}

json_t *vb_trial_journal(void)
{
	return vb_read_json_lines(paths[JOURNAL]);
}

char *vb_trial_problem(const struct vb_trial *trial)
{
	int crash = 0;

	/* A peer that crashes may leave the rest to hang, or go unnoticed by the script. */
	for (size_t i = 0; i < json_array_size(trial->findings) && !crash; i++)
		crash = (int)vb_number_of(json_array_get(trial->findings, i), "signal");
	if (trial->hung && !crash)
		return vb_text("hung");
	if (crash || trial->signal)
		return vb_text("crashed (%s)", strsignal(crash ? crash : trial->signal));
	return json_array_size(trial->findings) ? vb_text("misused a verb") : NULL;
}

void vb_trial_print_evidence(FILE *out, const struct vb_trial *trial)
{
	for (size_t i = 0; i < json_array_size(trial->findings); i++) {
		const json_t *finding = json_array_get(trial->findings, i);

		if (is_crash(finding)) {
			vb_print_line(out, "  %s (%s) crashed at:", vb_process_of(finding).text,
				      vb_string_of(finding, "program"));
			vb_frames_print(out, json_object_get(finding, "stack"));
		} else {
			fputs("  ", out);
			vb_finding_print(out, finding);
		}
	}
}

static _Noreturn void reject_first(const char *needed)
{
	char *output = vb_trial_output(SIZE_MAX);

	fputs(output, stderr);
	free(output);
	vb_trial_print_evidence(stderr, &first);
	vb_die(first.status == VB_EXIT_NOT_FOUND || first.status == VB_EXIT_CANNOT_RUN
		       ? first.status
		       : VB_EXIT_SETUP,
	       "'%s' %s %s", program[0],
	       first.hung     ? "runs out of time"
	       : first.signal ? "crashes"
			      : "fails",
	       needed);
}

const struct vb_trial *vb_trials_start(char **operands, unsigned slowdown, const char *needed)
{
	struct vb_settings settings;

	program = operands;
	vb_require_settings(&settings);
	vb_require_fault_settings();
	prepare_files();
	vb_require_check_settings(true);
	first = vb_trial_run((struct vb_trial_plan){ 0 });
	if (first.hung || first.signal || first.status)
		reject_first(needed);

	size_t count = json_array_size(first.findings);

	for (size_t i = 0; i < count; i++)
		vb_suppressions_accept(&known, json_array_get(first.findings, i));
	if (count) {
		vb_log("the first run has %zu error%s; only others will count:", count,
		       vb_plural(count));
		vb_trial_print_evidence(stderr, &first);
	}
	if (!time_limit)
		time_limit = VB_MAX(SHORTEST_TIME_LIMIT, slowdown * first.duration);
	return &first;
}

void vb_trials_finish(void)
{
	fflush(stdout);
	vb_name_unused_suppressions();
	if (!vb_junit_finish())
		exit(VB_EXIT_SETUP);
}
