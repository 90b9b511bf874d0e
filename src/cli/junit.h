/* The --junit file, in which CI systems read test cases. Without the option, nothing is written. */
#pragma once

#include <stdbool.h>

#include "cli/command.h"

enum vb_case_result {
	VB_CASE_PASSED,
	VB_CASE_FAILED,
	VB_CASE_SKIPPED,
	VB_CASE_RESULTS
};

extern const struct vb_option vb_junit_options[];

bool vb_junit_wanted(void);

/* Fails the command now if the file cannot be written. Until the end, it holds a failed case. */
void vb_junit_start(const char *suite);

/* `details` may have several lines. */
void vb_junit_add(const char *name, enum vb_case_result result, const char *message,
		  const char *details);

/* False, after saying why, if the file could not be written. */
bool vb_junit_finish(void);
