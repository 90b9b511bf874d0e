/*
 * The time of a hostile card, and the send queues that wait for it.
 *
 * It moves one tick at each poll of a CQ, so the program's own calls decide the order of events,
 * and a seed repeats them however busy the machine is. A long delay is a run of naps before some
 * tick, in each of which a poll sleeps. If the program stops polling, the service thread keeps
 * time.
 */
#pragma once

#include <stdatomic.h>

#include "base/hostile.h"
#include "base/list.h"

/* Part of each requester. Zeroed, it waits for nothing. */
struct vb_paced {
	struct vb_list node;
	uint64_t due;
};

/* `run` is called when a queue's tick has come. It must not wait for the requester's lock. */
void vb_pace_set_runner(void (*run)(struct vb_paced *queue));

uint64_t vb_pace_now(void);

/* The tick at which a delay ends. */
uint64_t vb_pace_after(uint64_t start, struct vb_delay delay);

/* Whether the tick has come. If not, the queue is run when it does. */
bool vb_pace_has_reached(struct vb_paced *queue, uint64_t tick);

/* The program has posted a request, so it is not idle. */
void vb_pace_note_post(void);

extern _Atomic unsigned vb_paced_count;

/* For each poll while that count is not 0. Hold no lock. */
void vb_pace_poll(void);

/*
 * Before a QP stops or a key is closed. Finishes what only the card's time holds back, unless the
 * card is to cut it off. Hold no lock.
 */
void vb_pace_let_out(void);

/* Between these, no queue is run. */
void vb_pace_pause(void);
void vb_pace_resume(void);

/* While paused. */
void vb_pace_forget(struct vb_paced *queue);
