/* Findings as the command has them: JSON objects in the report's form. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/phrase.h"

/* Reads the file that VB_ERRORS_VARIABLE names, and names the frames. A broken line is an error. */
json_t *vb_findings_read(const char *path);

void vb_finding_name_frames(json_t *finding);

/* Whether its `key`, such as "severity", is `value`. */
bool vb_finding_has(const json_t *finding, const char *key, const char *value);

/*
 * Where the mistake was made, as a new string: up to three innermost functions, as
 * "post<flush<main". For a request that is where it was posted, because any poll may be the one
 * that finds it.
 */
char *vb_finding_origin(const json_t *finding);

void vb_finding_print(FILE *out, const json_t *finding);

/* "process 12", or "process 12 on node3", for a finding or a line of a journal. */
struct vb_phrase vb_process_of(const json_t *record);
