/* Explains a lack of memory, address space or descriptors, and tracks how long it lasts. */
#include "fabric/shortage.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/explain.h"
#include "base/throttle.h"
#include "fabric/layout.h"

/*
 * A shortage is over once it has not recurred for this long. It counts as temporary until it has
 * lasted this long.
 */
#define PATIENCE VB_SECOND

static _Atomic uint64_t began_at, met_at;
static _Atomic int latest_need, latest_err;
static _Thread_local bool thread_has_noted;

static void say_want_of_memory(struct vb_phrase *phrase)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY)
		vb_say(phrase, "it is out of address space or memory; raise ulimit -v, now %ju KiB",
		       (uintmax_t)limit.rlim_cur >> 10);
	else
		vb_say(phrase, "it is out of memory or mappings; free some memory, or raise "
			       "vm.max_map_count");
}

static void say_cause(struct vb_phrase *phrase, enum vb_need need, int err)
{
	if (need == VB_NEED_GUARD) {
		vb_say(phrase,
		       "cannot get a thread's slot in the fabric: all %d are taken, or its file "
		       "system is full; use fewer threads, or set VERBENA_DIR to a larger one",
		       VB_MAX_GUARDS);
		return;
	}
	vb_say(phrase, "cannot %s: ",
	       need == VB_NEED_QUEUES ? "map the queues of another context"
				      : "reach registered memory");
	if (err == ENOMEM)
		say_want_of_memory(phrase);
	else if (err == EAGAIN)
		vb_say(phrase, "it locks all its memory, and may lock no more; raise ulimit -l");
	else if (err == EMFILE)
		vb_say(phrase, "it is out of file descriptors; raise ulimit -n");
	else if (err == ENFILE)
		vb_say(phrase, "the system is out of open files; raise fs.file-max");
	else
		vb_say(phrase, "%s", strerror(err));
	/* The memory layer reports a failure to open its own descriptors as ENOMEM too. */
	if (need == VB_NEED_MEMORY && err == ENOMEM)
		vb_say(phrase, " (or else it is out of file descriptors; raise ulimit -n)");
}

void vb_shortage_note(enum vb_need need, int err)
{
	static struct vb_throttle lines = { .period = 60 * VB_SECOND };
	int saved_errno = errno;
	uint64_t now = vb_now();
	struct vb_phrase cause = { 0 };

	if (atomic_exchange(&met_at, now) + PATIENCE < now)
		began_at = now;
	latest_need = need;
	latest_err = err;
	thread_has_noted = true;
	if (vb_explains() && vb_throttle_admits(&lines, (uint64_t)need << 32 | (unsigned)err)) {
		say_cause(&cause, need, err);
		vb_explain("pid %d (%s): requests are held up, and may fail or be dropped, because "
			   "this process %s",
			   getpid(), program_invocation_short_name, cause.text);
	}
	errno = saved_errno;
}

bool vb_shortage_persists(void)
{
	bool noted = thread_has_noted;

	thread_has_noted = false;
	return noted && began_at + PATIENCE < met_at;
}

bool vb_say_shortage(struct vb_phrase *phrase)
{
	if (!met_at || met_at + PATIENCE < vb_now())
		return false;
	vb_say(phrase, "this process ");
	say_cause(phrase, latest_need, latest_err);
	return true;
}
