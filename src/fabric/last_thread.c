/* Ends the process when the service thread is its only thread left. */
#include "fabric/last_thread.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "fabric/service.h"

#define LOOK_EVERY (50 * VB_MILLISECOND)

enum {
	/* In /proc/self/stat, how many fields after the state the number of threads comes. */
	STATE_TO_THREADS = 17
};

static pthread_key_t main_end;
static atomic_bool main_has_ended;

static void read_status(void *text)
{
	int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);

	if (fd >= 0 && read(fd, text, 511) < 0)
		*(char *)text = '\0';
	if (fd >= 0)
		close(fd);
}

/* The main thread stays in the count, as a zombie. */
static bool is_service_thread_last(void)
{
	char text[512] = "";
	long expected = 2;

	read_status(text);
	/* At the descriptor limit. The thread that reads the file then counts too. */
	if (!*text && vb_run_aside(read_status, text))
		expected++;

	const char *field = strrchr(text, ')');

	if (!field || strncmp(field, ") Z ", 4) != 0)
		return false;
	for (int i = 0; field && i <= STATE_TO_THREADS; i++)
		field = strchr(field + 1, ' ');
	return field && strtol(field, NULL, 10) == expected;
}

/* What libc would have done in the program's last thread. Exit handlers may need the service. */
static void *end_process(void *unused VB_UNUSED)
{
	sigset_t none;

	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	exit(EXIT_SUCCESS);
}

static void look(struct vb_timer *timer)
{
	pthread_t thread;

	if (!is_service_thread_last() || pthread_create(&thread, NULL, end_process, NULL))
		vb_timer_arm(timer, vb_now() + LOOK_EVERY);
}

void vb_last_thread_watch(void)
{
	static struct vb_timer timer = { .fire = look };

	if (main_has_ended)
		vb_timer_arm(&timer, vb_now() + VB_MILLISECOND);
}

/* A key's destructor runs on pthread_exit(), but not when main returns. */
static void on_main_end(void *unused VB_UNUSED)
{
	main_has_ended = true;
	vb_last_thread_watch();
}

void vb_last_thread_note_main(void)
{
	main_has_ended = false;
	pthread_setspecific(main_end, &main_end);
}

__attribute__((constructor)) static void watch_main(void)
{
	pthread_key_create(&main_end, on_main_end);
	if (gettid() == getpid())
		vb_last_thread_note_main();
}
