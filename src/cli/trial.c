/* Runs the program once in a process group of its own, and reads what the run left behind. */
#include "cli/trial.h"

#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "check/settings.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/fault_options.h"
#include "cli/report.h"

enum file {
	TALLY,
	REPORT,
	OUTPUT,
	FILES
};

static char *directory, *paths[FILES];
static pid_t sweeper;
static sigset_t awaited, original_mask;

static void remove_files(void)
{
	if (getpid() != sweeper)
		return;
	for (int file = 0; file < FILES; file++)
		unlink(paths[file]);
	rmdir(directory);
}

void vb_trials_prepare(void)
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

	directory = vb_text("%s/verbena-sweep-XXXXXX", parent && *parent == '/' ? parent : "/tmp");
	if (!mkdtemp(directory))
		vb_die(VB_EXIT_SETUP, "cannot make %s: %s", directory, strerror(errno));
	for (int file = 0; file < FILES; file++)
		paths[file] = vb_text("%s/%d", directory, file);
	sweeper = getpid();
	atexit(remove_files);
	vb_environment_set(VB_TALLY_VARIABLE, paths[TALLY]);
	vb_environment_set(VB_REPORT_VARIABLE, paths[REPORT]);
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

_Noreturn static void become(char **program, const char *text, int output)
{
	struct vb_rule rule;

	setpgid(0, 0);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	if (!freopen("/dev/null", "r", stdin))
		vb_die(VB_EXIT_SETUP, "cannot open /dev/null: %s", strerror(errno));
	if (text) {
		vb_require_rule(&rule, "rule", text);
		vb_pass_on_rule(&rule);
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

static void count_finding(struct vb_trial *trial, json_t *finding)
{
	const char *check, *severity;
	json_int_t count;
	json_error_t error;

	if (json_unpack_ex(finding, &error, 0, "{s:s, s:s, s:I}", "check", &check, "severity",
			   &severity, "count", &count))
		vb_die(VB_EXIT_SETUP, "cannot read a finding in %s: %s", paths[REPORT], error.text);
	if (!strcmp(check, "leak"))
		trial->leaks += (uint64_t)count;
	else if (!strcmp(severity, "error"))
		trial->errors++;
}

static void read_report(struct vb_trial *trial)
{
	struct stat status;
	json_error_t error;

	/* The file stays empty until there is a finding. */
	if (!stat(paths[REPORT], &status) && !status.st_size)
		return;

	json_t *report = json_load_file(paths[REPORT], 0, &error);
	const json_t *findings = json_object_get(report, "findings");

	/* A run that was killed may have been writing, and has gone wrong whatever it wrote. */
	if (!json_is_array(findings) && !trial->hung && !trial->signal)
		vb_die(VB_EXIT_SETUP, "cannot read the report %s: %s", paths[REPORT],
		       report ? "it has no list of findings" : error.text);
	for (size_t i = 0; i < json_array_size(findings); i++)
		count_finding(trial, json_array_get(findings, i));
	json_decref(report);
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

struct vb_trial vb_trial_run(char **program, const char *rule, uint64_t time_limit)
{
	struct vb_trial trial = { 0 };
	int tally = renew(TALLY, sizeof(struct vb_tally));
	int output = renew(OUTPUT, 0);
	uint64_t start = vb_now();
	int status = 0;

	close(renew(REPORT, 0));
	fflush(NULL);

	pid_t child = fork();

	if (child < 0)
		vb_die(VB_EXIT_SETUP, "cannot start a process: %s", strerror(errno));
	if (!child)
		become(program, rule, output);
	setpgid(child, child);
	trial.hung = !ends_by(child, time_limit == VB_NEVER ? VB_NEVER : start + time_limit);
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
	read_report(&trial);
	return trial;
}

void vb_trial_show_output(void)
{
	FILE *output = fopen(paths[OUTPUT], "re");

	if (!output)
		return;
	for (int byte; (byte = getc(output)) != EOF;)
		putc(byte, stderr);
	fclose(output);
}
