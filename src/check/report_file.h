/* The files that all processes of a run add to. Each function returns 0 or an errno value. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Makes sure that `path` is a report, and a new one if `anew`. ESPIPE if it is not a regular file;
 * EBADMSG if it holds something else.
 */
int vb_report_file_prepare(const char *path, bool anew);

/* Adds a JSON object. The file is a whole JSON document before and after. */
int vb_report_file_add(const char *path, const char *object);

/* What an error of those two means. */
const char *vb_report_file_problem(int err);

/* Adds a JSON object to the file that VB_ERRORS_VARIABLE names. Safe in a signal handler. */
int vb_findings_file_add(const char *path, const char *object);
