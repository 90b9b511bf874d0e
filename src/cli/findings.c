/* Reads, places and prints findings. */
#include "cli/findings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/frames.h"
#include "cli/report.h"
#include "cli/text.h"

enum {
	ORIGIN_DEPTH = 3
};

void vb_finding_name_frames(json_t *finding)
{
	const json_t *related = json_object_get(finding, "related");

	vb_frames_name(json_object_get(finding, "stack"));
	for (size_t i = 0; i < json_array_size(related); i++)
		vb_frames_name(json_object_get(json_array_get(related, i), "stack"));
}

json_t *vb_findings_read(const char *path)
{
	json_t *findings = vb_read_json_lines(path);

	for (size_t i = 0; i < json_array_size(findings); i++) {
		if (!json_is_object(json_array_get(findings, i)))
			json_array_set_new(findings, i,
					   json_pack("{ss ss ss}", "check", "lost", "severity",
						     "error", "message",
						     "a process could not write down its finding"));
		vb_finding_name_frames(json_array_get(findings, i));
	}
	return findings;
}

bool vb_finding_has(const json_t *finding, const char *key, const char *value)
{
	return !strcmp(vb_string_of(finding, key), value);
}

/* A new string, or NULL if the stack has nothing of the program's. */
static char *innermost_functions(const json_t *moment)
{
	json_t *frames = vb_frames_flatten(json_object_get(moment, "stack"));
	struct vb_draft names;
	size_t taken = 0;

	vb_draft_open(&names);
	for (size_t i = 0; i < json_array_size(frames) && taken < ORIGIN_DEPTH; i++) {
		const json_t *frame = json_array_get(frames, i);

		if (!vb_frame_is_plumbing(frame))
			fprintf(names.out, "%s%s", taken++ ? "<" : "", vb_string_of(frame, "name"));
		if (vb_finding_has(frame, "function", "main"))
			break;
	}
	json_decref(frames);
	vb_draft_close(&names);
	if (taken)
		return names.text;
	free(names.text);
	return NULL;
}

char *vb_finding_origin(const json_t *finding)
{
	const json_t *earlier = json_array_get(json_object_get(finding, "related"), 0);
	char *origin =
		vb_finding_has(earlier, "event", "posted") ? innermost_functions(earlier) : NULL;

	/* A post keeps one frame, which in an unoptimized program is ibv_post_send() itself. */
	origin = origin ? origin : innermost_functions(finding);
	return origin ? origin : vb_text("nowhere");
}

struct vb_phrase vb_process_of(const json_t *record)
{
	const char *node = vb_string_of(record, "node");
	struct vb_phrase phrase = { 0 };

	vb_say(&phrase, "process %" PRIu64 "%s%s", vb_number_of(record, "pid"), *node ? " on " : "",
	       node);
	return phrase;
}

void vb_finding_print(FILE *out, const json_t *finding)
{
	const json_t *related = json_object_get(finding, "related");

	vb_print_line(out, "%s: %s [%s, %s]", vb_string_of(finding, "severity"),
		      vb_string_of(finding, "message"), vb_string_of(finding, "check"),
		      vb_process_of(finding).text);
	vb_frames_print(out, json_object_get(finding, "stack"));
	for (size_t i = 0; i < json_array_size(related); i++) {
		vb_print_line(out, "  %s at:", vb_string_of(json_array_get(related, i), "event"));
		vb_frames_print(out, json_object_get(json_array_get(related, i), "stack"));
	}
}
