/*
 * Which behaviours of a hostile card are on in this process, and what chance decides for each
 * subject. A decision depends only on the seed and on the subject's name. Turning behaviours off or
 * sparing other subjects changes no delay, which is what lets a failure be shrunk.
 */
#pragma once

#include "base/behaviours.h"
#include "base/random.h"

/* A bit for each. 0 for a friendly card. It is set before the first device opens. */
extern uint32_t vb_hostile_behaviours;

static inline bool vb_hostile_does(enum vb_behaviour behaviour)
{
	return vb_unlikely(vb_hostile_behaviours & vb_behaviour_bit(behaviour));
}

/* Reads the environment, the first time. EINVAL, once it has said why, if that is wrong. */
int vb_hostile_start(void);

uint16_t vb_hostile_process(void);

/* For each new object: its place among those of its kind. 0 for a friendly card. */
uint32_t vb_hostile_enrol(enum vb_subject_kind kind);

struct vb_subject {
	enum vb_subject_kind kind;
	uint32_t queue;
	uint64_t number;
	uint32_t behaviours; /* that may be applied to it */
	uint64_t stream;
};

struct vb_subject vb_subject_of(enum vb_subject_kind kind, uint32_t queue, uint64_t number);

static inline bool vb_subject_suffers(const struct vb_subject *subject, enum vb_behaviour behaviour)
{
	return subject->behaviours & vb_behaviour_bit(behaviour);
}

/* Any number, for the details of a behaviour. */
static inline uint64_t vb_subject_draw(const struct vb_subject *subject,
				       enum vb_behaviour behaviour)
{
	return vb_chance_draw(subject->stream, behaviour);
}

/*
 * Whether to apply a behaviour that costs time. It strikes nearly all of a queue's first subjects,
 * and then fewer, so that a short test is hit hard and a long run is not much slower.
 */
bool vb_subject_is_struck(const struct vb_subject *subject, enum vb_behaviour behaviour);

/* A tick is one poll of a CQ. A nap is a sleep of VB_NAP nanoseconds. */
struct vb_delay {
	uint16_t ticks, naps;
};

#define VB_NAP UINT64_C(100000)

/*
 * Mostly a few ticks or none, and now and then naps as well. It thins out in the same way. `topic`
 * tells a subject's delays apart. A bulky subject is delayed more, so that a small one can pass it.
 */
struct vb_delay vb_subject_delay(const struct vb_subject *subject, enum vb_behaviour topic,
				 bool is_bulky);

/* No cancellation point. Keeps errno. */
void vb_nap(unsigned count);
