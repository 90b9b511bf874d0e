/* Moves a hostile card's time on, and runs the queues whose tick has come. */
#include "transport/pace.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "base/spin.h"
#include "fabric/service.h"

/*
 * How long nothing may happen before the service thread keeps time. It shrinks for a program that
 * needs that often, as one does that sleeps on events or spins on memory.
 */
#define LONGEST_GRACE VB_MILLISECOND
#define SHORTEST_GRACE (50 * VB_MICROSECOND)
#define BETWEEN_STEPS (10 * VB_MICROSECOND)

enum {
	NAP_SLOTS = 512,
	/* A program that only posts may be waiting for those very requests. */
	POSTS_PER_STEP = 64,
	/* Other threads may go on posting while we finish the work. */
	MOST_TICKS_AT_ONCE = 1 << 18,
};

enum turn {
	NOTHING_DUE,
	WORKED,
	OWES_NAP
};

static void watch_for_idleness(struct vb_timer *timer);

/* Its holder moves the time and runs queues. */
static struct vb_mutex turn_mutex = VB_MUTEX(VB_RANK_PACE);
static _Atomic uint64_t now = 1;
static void (*run_queue)(struct vb_paced *queue);

/* Over these, and over each queue's part. */
static struct vb_spinlock lock = VB_SPINLOCK(VB_RANK_LEAF);
static struct vb_list waiting = VB_LIST_INIT(waiting);
static uint64_t earliest = VB_NEVER;
static uint8_t naps_before[NAP_SLOTS];
static bool is_watching;

static struct vb_timer watch_timer = { .fire = watch_for_idleness };
static _Atomic uint64_t grace = LONGEST_GRACE;
static _Atomic unsigned recent_posts, nappers;
static atomic_bool was_active, service_keeps_time;

_Atomic unsigned vb_paced_count;

void vb_pace_set_runner(void (*run)(struct vb_paced *queue))
{
	run_queue = run;
}

uint64_t vb_pace_now(void)
{
	return atomic_load_explicit(&now, memory_order_relaxed);
}

uint64_t vb_pace_after(uint64_t start, struct vb_delay delay)
{
	uint64_t end = start + delay.ticks;

	if (delay.naps) {
		vb_spin_lock(&lock);
		naps_before[end % NAP_SLOTS] =
			(uint8_t)VB_MAX(naps_before[end % NAP_SLOTS], delay.naps);
		vb_spin_unlock(&lock);
	}
	return end;
}

bool vb_pace_has_reached(struct vb_paced *queue, uint64_t tick)
{
	if (tick <= vb_pace_now())
		return true;
	vb_spin_lock(&lock);
	if (!vb_list_linked(&queue->node)) {
		vb_list_append(&waiting, &queue->node);
		queue->due = tick;
		vb_paced_count++;
	}
	queue->due = VB_MIN(queue->due, tick);
	earliest = VB_MIN(earliest, tick);

	bool starts_watch = !is_watching;

	is_watching = true;
	vb_spin_unlock(&lock);
	if (starts_watch) {
		was_active = false;
		vb_timer_arm(&watch_timer, vb_now() + grace);
	}
	return false;
}

void vb_pace_note_post(void)
{
	if (recent_posts++ < POSTS_PER_STEP)
		atomic_store_explicit(&was_active, true, memory_order_relaxed);
}

/* With both locks. */
static void take_due(struct vb_list *due)
{
	earliest = VB_NEVER;
	vb_list_for_each(node, &waiting) {
		const struct vb_paced *queue = vb_container_of(node, struct vb_paced, node);

		if (queue->due > now) {
			earliest = VB_MIN(earliest, queue->due);
		} else {
			vb_list_remove(node);
			vb_list_append(due, node);
		}
	}
}

/* With the turn. */
static enum turn tick(void)
{
	struct vb_list due = VB_LIST_INIT(due);
	uint8_t *naps = &naps_before[(now + 1) % NAP_SLOTS];
	enum turn turn = NOTHING_DUE;

	vb_spin_lock(&lock);
	if (*naps) {
		--*naps;
		turn = OWES_NAP;
	} else if (++now >= earliest) {
		take_due(&due);
	}
	for (struct vb_list *node; (node = vb_list_take(&due)); turn = WORKED) {
		vb_spin_unlock(&lock);
		run_queue(vb_container_of(node, struct vb_paced, node));
		vb_paced_count--;
		atomic_store_explicit(&recent_posts, 0, memory_order_relaxed);
		vb_spin_lock(&lock);
	}
	vb_spin_unlock(&lock);
	return turn;
}

void vb_pace_poll(void)
{
	if (!vb_mutex_try_lock(&turn_mutex))
		return;

	enum turn turn = tick();

	vb_mutex_unlock(&turn_mutex);
	atomic_store_explicit(&service_keeps_time, false, memory_order_relaxed);
	if (turn == NOTHING_DUE)
		return;
	if (turn == OWES_NAP) {
		nappers++;
		vb_nap(1);
		nappers--;
	}
	atomic_store_explicit(&was_active, true, memory_order_relaxed);
	atomic_store_explicit(&grace, VB_MIN(2 * grace, LONGEST_GRACE), memory_order_relaxed);
}

static bool main_thread_is_runnable(void)
{
	char text[128] = "";
	int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	const char *name_end = read(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : NULL;

	close(fd);
	return name_end && !strncmp(name_end, ") R", 3);
}

/*
 * A program that waits for a CPU has not stopped polling, and its run must not depend on the load.
 */
static bool waits_for_a_cpu(bool was_idle_before)
{
	static uint64_t used_before;
	uint64_t used =
		vb_clock_read(CLOCK_PROCESS_CPUTIME_ID) - vb_clock_read(CLOCK_THREAD_CPUTIME_ID);

	if (!was_idle_before)
		used_before = used;
	return (int64_t)(used - used_before) < (int64_t)LONGEST_GRACE / 2 &&
	       main_thread_is_runnable();
}

/* Goes on to the next step, and returns how long to wait before the one after it. */
static uint64_t keep_time(void)
{
	enum turn turn = NOTHING_DUE;

	if (!atomic_exchange(&service_keeps_time, true))
		grace = VB_MAX(grace / 4, SHORTEST_GRACE);
	vb_mutex_lock(&turn_mutex);
	while (turn == NOTHING_DUE && vb_paced_count)
		turn = tick();
	vb_mutex_unlock(&turn_mutex);
	return turn == OWES_NAP ? VB_NAP : BETWEEN_STEPS;
}

static void watch_for_idleness(struct vb_timer *timer)
{
	static bool was_idle;
	bool is_idle = !atomic_exchange(&was_active, false) && !nappers && vb_paced_count;
	bool steps_in = is_idle && (grace < LONGEST_GRACE || !waits_for_a_cpu(was_idle));
	uint64_t pause = steps_in ? keep_time() : grace;

	was_idle = is_idle;
	vb_spin_lock(&lock);

	bool goes_on = is_watching = vb_paced_count;

	vb_spin_unlock(&lock);
	if (goes_on)
		vb_timer_arm(timer, vb_now() + pause);
	else
		service_keeps_time = false;
}

/* With the turn. */
static void finish_all(void)
{
	for (unsigned ticks = 0; vb_paced_count && ticks < MOST_TICKS_AT_ONCE; ticks++)
		tick();
}

/* The bytes of a WRITE that has completed early must not be lost. */
void vb_pace_let_out(void)
{
	if (!vb_paced_count ||
	    (vb_hostile_does(VB_CUT_OFF) && !vb_hostile_does(VB_EARLY_COMPLETION)))
		return;
	vb_mutex_lock(&turn_mutex);
	finish_all();
	vb_mutex_unlock(&turn_mutex);
}

/* A signal handler may exit while its own thread has the turn, so that is only tried. */
static void finish_at_exit(void)
{
	uint64_t deadline = vb_clock_read(CLOCK_MONOTONIC) + VB_SECOND;

	for (unsigned rounds = 0; vb_paced_count && vb_clock_read(CLOCK_MONOTONIC) < deadline;
	     vb_back_off(&rounds)) {
		if (vb_mutex_try_lock(&turn_mutex)) {
			finish_all();
			vb_mutex_unlock(&turn_mutex);
			return;
		}
	}
}

void vb_pace_pause(void)
{
	vb_mutex_lock(&turn_mutex);
}

void vb_pace_resume(void)
{
	vb_mutex_unlock(&turn_mutex);
}

void vb_pace_forget(struct vb_paced *queue)
{
	vb_spin_lock(&lock);
	if (vb_list_linked(&queue->node)) {
		vb_list_remove(&queue->node);
		vb_paced_count--;
	}
	vb_spin_unlock(&lock);
}

static void forget_timer(void)
{
	is_watching = false;
}

/*
 * The lock is a leaf, and so cannot be held over a fork. The child has no use for the list, which a
 * post may have been changing, and never forgets a queue that it has inherited.
 */
static void forget_parents_queues(void)
{
	vb_spin_init(&lock, VB_RANK_LEAF);
	vb_list_init(&waiting);
	vb_paced_count = nappers = 0;
	forget_timer();
	vb_pace_resume();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_PACE,
			      &(struct vb_lifecycle_hooks){ vb_pace_pause, vb_pace_resume,
							    forget_parents_queues, forget_timer });
	vb_exit_register(VB_ROOM_PACE, finish_at_exit);
}
