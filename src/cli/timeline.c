/* Reads the events out of a spool, sorts them, and puts them on tracks. */
#include "cli/timeline.h"

#include <stdlib.h>
#include <string.h>

#include "cli/report.h"

enum {
	/* Above every thread id that Linux gives out. */
	FIRST_QP_TRACK = 1 << 23,
};

#define LONGEST_SLICE VB_MICROSECOND

static void *zeroed(size_t count, size_t size)
{
	void *memory = aligned_alloc(VB_CACHE_LINE, vb_round_up(count * size + 1, VB_CACHE_LINE));

	if (!memory)
		vb_die(VB_EXIT_SETUP, "out of memory");
	return memset(memory, 0, count * size);
}

/* Leaves the copy empty if the chunk has not been started yet, or has been taken again. */
static void copy_chunk(struct vb_trace_chunk *copy, struct vb_spool *spool, uint64_t ticket)
{
	const struct vb_trace_chunk *chunk = vb_trace_chunk_at(spool, ticket);

	if (atomic_load(&chunk->ticket) != ticket)
		return;

	uint32_t used = atomic_load(&chunk->used);

	memcpy(copy, chunk, sizeof(*copy));
	atomic_thread_fence(memory_order_acquire);
	copy->used =
		atomic_load(&chunk->ticket) == ticket ? VB_MIN(used, VB_TRACE_CHUNK_EVENTS) : 0;
	copy->program[sizeof(copy->program) - 1] = copy->node[sizeof(copy->node) - 1] = '\0';
}

static void take_events(struct vb_timeline *timeline, struct vb_trace_chunk *chunk, uint64_t since)
{
	for (uint32_t i = 0; i < chunk->used && chunk->events[i].kind < VB_TRACE_KINDS; i++) {
		struct vb_trace_event *event = &chunk->events[i];

		if (event->kind >= VB_TRACE_ASYNC_EVENT) {
			if (event->length > VB_TRACE_LONGEST_TEXT)
				return;
			i += vb_trace_text_places(event->length);
			if (i >= chunk->used)
				return;
			((char *)(event + 1))[event->length] = '\0';
		}
		if (event->time >= since)
			timeline->moments[timeline->count++] =
				(struct vb_moment){ .event = event, .chunk = chunk };
	}
}

/* The copies lie in the order of recording, which settles a tie. */
static int compare_times(const void *one, const void *other)
{
	const struct vb_trace_event *a = ((const struct vb_moment *)one)->event;
	const struct vb_trace_event *b = ((const struct vb_moment *)other)->event;

	return a->time != b->time ? (a->time > b->time) - (a->time < b->time) : (a > b) - (a < b);
}

static uint64_t name_of(int32_t pid, uint32_t number, bool is_qp)
{
	return (uint64_t)(uint32_t)pid << 32 | (uint64_t)is_qp << 31 | number;
}

static struct vb_track *track_at(struct vb_hash_entry *entry)
{
	return entry ? vb_container_of(entry, struct vb_track, by_name) : NULL;
}

struct vb_track *vb_timeline_find_qp(struct vb_timeline *timeline, int32_t pid, uint32_t qpn,
				     uint8_t device)
{
	struct vb_track *track =
		track_at(vb_hash_find(&timeline->tracks_by_name, name_of(pid, qpn, true)));

	while (track && track->device != device && device != VB_TRACE_ANY_DEVICE &&
	       track->device != VB_TRACE_ANY_DEVICE)
		track = track_at(vb_hash_find_next(&track->by_name));
	return track;
}

static struct vb_track *add_track(struct vb_timeline *timeline, struct vb_track model)
{
	struct vb_track *track = zeroed(1, sizeof(*track));

	*track = model;
	track->by_name.key =
		name_of(model.pid, model.qpn ? model.qpn : (uint32_t)model.id, model.qpn);
	track->next = timeline->tracks;
	timeline->tracks = track;
	vb_hash_add(&timeline->tracks_by_name, &track->by_name);
	return track;
}

static struct vb_track *thread_of(struct vb_timeline *timeline, const struct vb_trace_chunk *chunk)
{
	struct vb_track *track = track_at(vb_hash_find(
		&timeline->tracks_by_name, name_of(chunk->pid, (uint32_t)chunk->tid, false)));

	if (!track)
		track = add_track(timeline,
				  (struct vb_track){ .pid = chunk->pid, .id = chunk->tid });
	track->chunk = chunk;
	return track;
}

static struct vb_track *qp_of(struct vb_timeline *timeline, const struct vb_moment *moment)
{
	const struct vb_trace_event *event = moment->event;
	int32_t pid = event->owner ? event->owner : moment->chunk->pid;
	struct vb_track *track = vb_timeline_find_qp(timeline, pid, event->qpn, event->device);

	if (!track)
		track = add_track(timeline,
				  (struct vb_track){ .pid = pid,
						     .id = FIRST_QP_TRACK +
							   (int32_t)timeline->tracks_by_name.count,
						     .qpn = event->qpn,
						     .device = event->device });
	if (event->device != VB_TRACE_ANY_DEVICE)
		track->device = event->device;
	if (event->kind == VB_TRACE_CREATE_QP)
		track->qp_type = event->code;
	return track;
}

static void place(struct vb_timeline *timeline, struct vb_moment *moment)
{
	moment->thread = thread_of(timeline, moment->chunk);
	moment->track = moment->event->qpn ? qp_of(timeline, moment) : moment->thread;
	moment->duration = LONGEST_SLICE;

	struct vb_moment *previous = moment->previous = moment->track->last;

	if (previous)
		previous->duration = VB_MIN(LONGEST_SLICE,
					    (moment->event->time - previous->event->time) * 3 / 4);
	moment->track->last = moment;
}

void vb_timeline_load(struct vb_timeline *timeline, struct vb_spool *spool)
{
	uint64_t taken = atomic_load(&spool->taken);
	size_t count = VB_MIN(taken, spool->capacity), places = 0;
	uint64_t since = 0;

	*timeline = (struct vb_timeline){ .chunks = zeroed(count, sizeof(struct vb_trace_chunk)),
					  .has_lost_events = taken > count };
	for (size_t i = 0; i < count; i++) {
		copy_chunk(&timeline->chunks[i], spool, taken - count + 1 + i);
		places += timeline->chunks[i].used;
	}
	timeline->version = (taken - count) * (VB_TRACE_CHUNK_EVENTS + 1) + count + places;
	/* Before this time some threads' events are gone, and the rest would mislead. */
	for (size_t i = vb_trace_chunk_life(spool); taken > count && i < count && !since; i++)
		since = timeline->chunks[i].used ? timeline->chunks[i].taken_at : 0;
	timeline->moments = zeroed(places, sizeof(struct vb_moment));
	for (size_t i = 0; i < count; i++)
		take_events(timeline, &timeline->chunks[i], since);
	qsort(timeline->moments, timeline->count, sizeof(struct vb_moment), compare_times);
	for (size_t i = 0; i < timeline->count; i++)
		place(timeline, &timeline->moments[i]);
	vb_timeline_find_arrows(timeline);
}

static void free_track(struct vb_hash_entry *entry)
{
	free(track_at(entry));
}

void vb_timeline_free(struct vb_timeline *timeline)
{
	vb_hash_clear(&timeline->tracks_by_name, free_track);
	free(timeline->moments);
	free(timeline->chunks);
}
