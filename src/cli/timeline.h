/* The events of a trace's spool, in order of time, each on its track and with its arrow. */
#pragma once

#include <stdio.h>

#include "base/hash.h"
#include "base/phrase.h"
#include "base/trace.h"

/* A QP, or a thread. */
struct vb_track {
	struct vb_hash_entry by_name;
	struct vb_track *next;
	int32_t pid;
	int32_t id;   /* the thread's; for a QP, one that no thread has */
	uint32_t qpn; /* 0 for a thread */
	uint8_t device, qp_type;
	const struct vb_trace_chunk *chunk; /* of a thread: one that names its process */
	struct vb_moment *last;

	/* While arrows are being found. */
	struct vb_moment *posts, *last_post, *last_receive, *arrivals;
	uint32_t post_count;
	bool is_in_step;
};

struct vb_moment {
	const struct vb_trace_event *event;
	const struct vb_trace_chunk *chunk;
	struct vb_track *track, *thread;
	struct vb_moment *previous; /* on its track */
	uint64_t duration;	    /* for drawing: short, and over before the track's next */
	struct vb_moment *post;	    /* of a finished request; of an arrival, its arrow's start */
	bool is_refused;

	struct vb_moment *next; /* in one of a track's lists */
	struct vb_hash_entry by_psn;
};

struct vb_timeline {
	struct vb_trace_chunk *chunks;
	struct vb_moment *moments;
	size_t count;
	struct vb_track *tracks;
	struct vb_hash_table tracks_by_name;
	uint64_t version; /* grows with every event that is recorded */
	bool has_lost_events;
};

/* Takes a copy, while processes may still be recording. */
void vb_timeline_load(struct vb_timeline *timeline, struct vb_spool *spool);
void vb_timeline_free(struct vb_timeline *timeline);

/* NULL if it has no event. */
struct vb_track *vb_timeline_find_qp(struct vb_timeline *timeline, int32_t pid, uint32_t qpn,
				     uint8_t device);

void vb_timeline_find_arrows(struct vb_timeline *timeline);

/* Writes the newest events that fit in `limit` bytes, as Trace Event JSON. */
void vb_timeline_write_json(const struct vb_timeline *timeline, uint64_t limit, FILE *out);

const char *vb_moment_category(const struct vb_moment *moment);
void vb_say_moment(struct vb_phrase *phrase, const struct vb_moment *moment);

/* Whether the event is of a work request, and so has a wr_id and a length. */
bool vb_moment_is_of_request(const struct vb_moment *moment);
