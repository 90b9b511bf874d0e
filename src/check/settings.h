/* The variables that turn checking on. The command sets them. */
#pragma once

#include <stdbool.h>

#define VB_CHECK_VARIABLE "VERBENA_CHECK"
#define VB_REPORT_VARIABLE "VERBENA_REPORT"
/* Names a file that grows by one byte for each error. The first error creates it. */
#define VB_ERRORS_VARIABLE "VERBENA_CHECK_ERRORS"

/* Whether the environment asks for checks. A report implies them. */
bool vb_check_wanted(void);

/* The variable's value, or NULL if it is unset or empty. */
const char *vb_check_variable(const char *name);
