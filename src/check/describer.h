/*
 * Has the `verbena` command name a finding's frames and compare it with the suppressions. Reading
 * debug information takes libraries and memory that do not belong in the user's process.
 *
 * The command is run as `verbena describe-finding JSON PROGRAM`. It answers with a line of JSON,
 * then the lines to print, of which a suppressed finding has none, and then a NUL.
 */
#pragma once

#define VB_DESCRIBE_COMMAND "describe-finding"

/* The command's descriptors. Either of the last two may be closed. */
enum vb_describer_file {
	VB_DESCRIBER_ANSWER = 1,
	VB_DESCRIBER_ERRORS,
	VB_DESCRIBER_SUPPRESSIONS,
	VB_DESCRIBER_PROGRAM, /* whose path a process that changed user may no longer reach */
	VB_DESCRIBER_FILES
};

/* The command that was installed with this library. */
const char *vb_describer_path(void);

/* The answer, which the caller frees; or NULL if there is none. `suppressions` may be NULL. */
char *vb_describe_finding(const char *json, const char *suppressions);
