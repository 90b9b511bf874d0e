/* Writes a timeline in the Trace Event format, which Perfetto opens. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/json.h"
#include "cli/report.h"
#include "cli/timeline.h"
#include "fabric/traffic.h"
#include "transport/words.h"

static bool is_first_event;

/* The format has microseconds. */
static void write_time(FILE *out, const char *name, uint64_t time)
{
	fprintf(out, ",\"%s\":%" PRIu64 ".%03" PRIu64, name, time / 1000, time % 1000);
}

static void begin_event(FILE *out, char phase, const struct vb_track *track)
{
	fprintf(out, "%s\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d", is_first_event ? "" : ",", phase,
		track->pid, track->id);
	is_first_event = false;
}

static void write_name(FILE *out, const struct vb_track *track, const char *what, const char *name)
{
	begin_event(out, 'M', track);
	fprintf(out, ",\"name\":\"%s\",\"args\":{\"name\":", what);
	vb_json_write_string(out, name);
	fputs("}}", out);
}

static void name_track(FILE *out, const struct vb_track *track, const struct vb_moment *first)
{
	struct vb_phrase name = { 0 };

	if (track->chunk) {
		struct vb_phrase process = { 0 };

		vb_say(&process, "%s%s%s", track->chunk->node, *track->chunk->node ? ": " : "",
		       track->chunk->program);
		write_name(out, track, "process_name", process.text);
	}
	if (!track->last || track->last < first)
		return;
	vb_say(&name, track->qpn ? "QP %#x" : "thread", track->qpn);
	if (track->qp_type)
		vb_say(&name, " %s", vb_word_for_type(track->qp_type));
	if (track->device && track->device != VB_TRACE_ANY_DEVICE)
		vb_say(&name, " on device %u", track->device);
	write_name(out, track, "thread_name", name.text);
}

/* Numbers of 64 bits are text, because a viewer would round them. */
static void write_arguments(FILE *out, const struct vb_moment *moment)
{
	const struct vb_trace_event *event = moment->event;
	bool is_region = event->kind == VB_TRACE_REGISTER || event->kind == VB_TRACE_DEREGISTER;
	enum vb_traffic_kind kind = vb_stats_kind_of(event->code);

	fprintf(out, ",\"args\":{\"thread\":%d", moment->thread->id);
	if (vb_moment_is_of_request(moment))
		fprintf(out, ",\"wr_id\":\"0x%" PRIx64 "\"", event->wr_id);
	if (vb_moment_is_of_request(moment) || is_region)
		fprintf(out, ",\"bytes\":%" PRIu64, event->length);
	if (event->key || is_region)
		fprintf(out, ",\"key\":\"0x%x\",\"address\":\"0x%" PRIx64 "\"", event->key,
			event->address);
	if (event->peer)
		fprintf(out, ",\"peer\":\"%#x\"", event->peer);
	if (event->kind == VB_TRACE_FINISHED && !(event->flags & VB_TRACE_LOST) &&
	    kind != VB_TRAFFIC_KINDS)
		fprintf(out, ",\"counts_as\":\"%s\"", vb_traffic_names[kind]);
	fputc('}', out);
}

/* A viewer ties each end of an arrow to the slice that is there at that time. */
static void write_arrow_end(FILE *out, char phase, const struct vb_moment *moment, uint64_t start,
			    size_t id)
{
	begin_event(out, phase, moment->track);
	write_time(out, "ts", moment->event->time - start);
	fprintf(out, ",\"cat\":\"message\",\"name\":\"message\",\"id\":%zu%s}", id,
		phase == 'f' ? ",\"bp\":\"e\"" : "");
}

static void write_moment(FILE *out, const struct vb_moment *moment, const struct vb_moment *first)
{
	uint64_t start = first->event->time;
	struct vb_phrase name = { 0 };

	vb_say_moment(&name, moment);
	begin_event(out, 'X', moment->track);
	write_time(out, "ts", moment->event->time - start);
	write_time(out, "dur", moment->duration);
	fprintf(out, ",\"cat\":\"%s\",\"name\":", vb_moment_category(moment));
	vb_json_write_string(out, name.text);
	write_arguments(out, moment);
	fputc('}', out);
	if (moment->event->kind == VB_TRACE_ARRIVAL && moment->post && moment->post >= first) {
		write_arrow_end(out, 's', moment->post, start, (size_t)(moment - first));
		write_arrow_end(out, 'f', moment, start, (size_t)(moment - first));
	}
}

static void write_from(FILE *out, const struct vb_timeline *timeline, size_t skipped)
{
	const struct vb_moment *first = timeline->moments + skipped;

	fprintf(out,
		"{\"displayTimeUnit\":\"ns\",\"otherData\":{\"complete\":%s},\"traceEvents\":[",
		skipped || timeline->has_lost_events ? "false" : "true");
	is_first_event = true;
	for (const struct vb_track *track = timeline->tracks; track && skipped < timeline->count;
	     track = track->next)
		name_track(out, track, first);
	for (size_t i = skipped; i < timeline->count; i++)
		write_moment(out, &timeline->moments[i], first);
	fputs("\n]}\n", out);
}

void vb_timeline_write_json(const struct vb_timeline *timeline, uint64_t limit, FILE *out)
{
	for (size_t kept = timeline->count;;) {
		char *text = NULL;
		size_t size = 0;
		FILE *draft = open_memstream(&text, &size);

		if (draft)
			write_from(draft, timeline, timeline->count - kept);
		if (!draft || fclose(draft))
			vb_die(VB_EXIT_SETUP, "out of memory");

		bool fits = size <= limit || !kept;

		if (fits)
			fwrite(text, 1, size, out);
		free(text);
		if (fits)
			return;
		kept = (size_t)((double)kept * 0.98 * (double)limit / (double)size);
	}
}
