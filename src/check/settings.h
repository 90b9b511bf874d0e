/* The variables that turn checking on. The command sets them. */
#pragma once

#include <stdbool.h>

#define VB_CHECK_VARIABLE "VERBENA_CHECK"
#define VB_REPORT_VARIABLE "VERBENA_REPORT"
#define VB_SUPPRESS_VARIABLE "VERBENA_SUPPRESS"
/* Names a file that gets a line of JSON for each finding, for the command. The first creates it. */
#define VB_ERRORS_VARIABLE "VERBENA_CHECK_ERRORS"
/* If set, that file also gets a line for each crash. */
#define VB_CRASHES_VARIABLE "VERBENA_NOTE_CRASHES"

/* Whether the environment asks for checks. A report implies them. */
bool vb_check_wanted(void);

/* The variable's value, or NULL if it is unset or empty. */
const char *vb_check_variable(const char *name);
