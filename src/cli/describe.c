/* Names one finding's frames for the process that found it, and says what to print. */
#include "cli/describe.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "check/describer.h"
#include "cli/findings.h"
#include "cli/frames.h"
#include "cli/report.h"
#include "cli/suppressions.h"

enum {
	MOST_SECONDS = 60
};

/* The program waits for us. Our other signals stay blocked: they are meant for it. */
static void limit_time(void)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, SIGALRM);
	signal(SIGALRM, SIG_DFL);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	alarm(MOST_SECONDS);
}

void vb_answer_library(const char *json, const char *program)
{
	static struct vb_suppressions suppressions;
	json_t *finding = json_loads(json, 0, NULL);

	if (!json_is_object(finding))
		vb_die(VB_EXIT_USAGE, "%s is for Verbena's libraries", VB_DESCRIBE_COMMAND);
	limit_time();
	if (fcntl(VB_DESCRIBER_SUPPRESSIONS, F_GETFD) >= 0)
		vb_suppressions_read(&suppressions, VB_DESCRIBER_SUPPRESSIONS, "suppressions");
	if (fcntl(VB_DESCRIBER_PROGRAM, F_GETFD) >= 0)
		vb_frames_use_file(program, VB_DESCRIBER_PROGRAM);
	vb_finding_name_frames(finding);
	json_dumpf(finding, stdout, JSON_ENSURE_ASCII);
	putchar('\n');
	if (!vb_suppressions_match(&suppressions, finding))
		vb_finding_print(stdout, finding);
	putchar('\0');
	json_decref(finding);
}
