/* Reads a hostile run's settings, names its subjects, and draws their treatment. */
#include "base/hostile.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/cancellation.h"
#include "base/clock.h"
#include "base/journal.h"
#include "base/own_node.h"

enum {
	/* Each behaviour has one draw of each of these kinds, beside vb_subject_draw(). */
	IS_STRUCK = 1 << 8,
	IS_LONG = 2 << 8,
	LENGTH = 3 << 8,

	FIRST_FEW = 8,
	FIRST_MANY = 512,
	SHORT_TICKS = 32,
	MOST_NAPS = 16,
};

uint32_t vb_hostile_behaviours;

static struct vb_hostile_list list;
static uint64_t seed, lineage;
static _Atomic uint64_t forks;
static _Atomic uint32_t enrolled[VB_SUBJECT_KINDS];
static int start_error;

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static void start(void)
{
	const char *text = variable(VB_HOSTILE_VARIABLE);
	const char *seed_text = variable(VB_SEED_VARIABLE);
	struct vb_error error;

	if (!text)
		return;
	if (!vb_hostile_list_parse(&list, text, &error)) {
		vb_log("%s: %s", VB_HOSTILE_VARIABLE, error.text);
		start_error = EINVAL;
		return;
	}
	/* The fault layer refuses a seed that is not a number. */
	if (seed_text)
		seed = strtoull(seed_text, NULL, strncasecmp(seed_text, "0x", 2) ? 10 : 16);
	vb_journal_start();
	vb_hostile_behaviours = list.behaviours;
}

int vb_hostile_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
	return start_error;
}

uint16_t vb_hostile_process(void)
{
	return (uint16_t)lineage;
}

uint32_t vb_hostile_enrol(enum vb_subject_kind kind)
{
	return vb_hostile_behaviours ? ++enrolled[kind] : 0;
}

static bool is_chosen(enum vb_subject_kind kind, uint32_t queue, uint64_t number)
{
	for (size_t i = 0; i < list.range_count; i++) {
		const struct vb_subject_range *range = &list.ranges[i];

		if (range->process == vb_hostile_process() &&
		    (!range->queue || (range->kind == kind && range->queue == queue)) &&
		    number >= range->first && number <= range->last)
			return true;
	}
	return !list.range_count;
}

struct vb_subject vb_subject_of(enum vb_subject_kind kind, uint32_t queue, uint64_t number)
{
	uint64_t topic = (uint64_t)vb_hostile_process() << 48 | (uint64_t)(kind + 1) << 32 | queue;

	return (struct vb_subject){
		.kind = kind,
		.queue = queue,
		.number = number,
		.behaviours = is_chosen(kind, queue, number) ? vb_hostile_behaviours : 0,
		.stream = vb_chance_draw(vb_chance_stream(seed, topic), number),
	};
}

static bool hits(const struct vb_subject *subject, enum vb_behaviour topic)
{
	double rate = subject->number <= FIRST_FEW    ? 63.0 / 64
		      : subject->number <= FIRST_MANY ? 0.75
						      : 0.75 * FIRST_MANY / (double)subject->number;

	return vb_chance_hits(subject->stream, IS_STRUCK + topic, VB_MAX(rate, 0.125));
}

bool vb_subject_is_struck(const struct vb_subject *subject, enum vb_behaviour behaviour)
{
	return vb_subject_suffers(subject, behaviour) && hits(subject, behaviour);
}

/* A queue gets a few dozen long delays in its life, and fewer if its process has many queues. */
static double long_rate(const struct vb_subject *subject, bool is_bulky)
{
	unsigned crowd = VB_MIN((subject->queue + 1) / 2, 4U);
	double rate = VB_MIN(is_bulky ? 63.0 / 64 : 0.25, 2 / (double)subject->number);

	return VB_MAX(rate / crowd, 1.0 / 65536);
}

struct vb_delay vb_subject_delay(const struct vb_subject *subject, enum vb_behaviour topic,
				 bool is_bulky)
{
	uint64_t draw = vb_chance_draw(subject->stream, LENGTH + topic);
	/* The first tick comes before the poll looks, so it takes two to leave a poll empty. */
	unsigned least = 2 + (is_bulky ? 2 * SHORT_TICKS : 0);

	if (vb_chance_hits(subject->stream, IS_LONG + topic, long_rate(subject, is_bulky)))
		return (struct vb_delay){ (uint16_t)(least + SHORT_TICKS),
					  (uint16_t)(1 + draw % MOST_NAPS) };
	if (!hits(subject, topic))
		return (struct vb_delay){ 0 };
	return (struct vb_delay){ (uint16_t)(least + (draw % SHORT_TICKS >> (draw >> 32) % 4)), 0 };
}

void vb_nap(unsigned count)
{
	VB_NO_CANCELLATION;
	const struct timespec time = vb_timespec(count * VB_NAP);

	clock_nanosleep(CLOCK_MONOTONIC, 0, &time, NULL);
}

static void add_to_lineage(const char *text)
{
	for (; text && *text; text++)
		lineage = vb_mix(lineage + (unsigned char)*text);
}

static void count_fork(void)
{
	forks++;
}

static void descend(void)
{
	lineage = vb_mix(lineage + atomic_exchange(&forks, 0));
}

/* The arguments themselves may differ from run to run, as ports and temporary files do. */
__attribute__((constructor)) static void name_process(int argument_count)
{
	static const char *const ranks[] = { "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
					     "RANK" };

	if (!variable(VB_HOSTILE_VARIABLE))
		return;
	lineage = (uint64_t)argument_count;
	add_to_lineage(program_invocation_short_name);
	add_to_lineage(vb_own_node_name());
	for (size_t i = 0; i < VB_COUNT(ranks); i++)
		add_to_lineage(getenv(ranks[i]));
	/* A fork counts even before the first verb, when no room has its hooks yet. */
	pthread_atfork(count_fork, NULL, descend);
}
