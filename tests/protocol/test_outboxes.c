/* Threads that send on the wire at the same time. */
#include "base/clock.h"
#include "link/roce/sender.h"
#include "protocol/rig.h"

enum {
	THREADS = 4
};

static struct vb_outbox *opened[THREADS];
static atomic_uint open_count;

static void keep_open_until_all_are(size_t index, void *argument)
{
	(void)argument;
	opened[index] = vb_sender_open_outbox();
	open_count++;
	WAIT_UNTIL(open_count == THREADS);
	vb_sender_close_outbox(0, VB_NEVER);
}

TEST(no_thread_waits_for_the_outbox_of_another)
{
	choose_wire();
	open_device(0);
	run_threads(THREADS, keep_open_until_all_are, NULL);
	for (int i = 0; i < THREADS; i++) {
		for (int other = 0; other < i; other++)
			assert_ptr_not_equal(opened[i], opened[other]);
	}
}
