/* Reading what the library prints, in this process and in peers. */
#pragma once

#include "support/harness.h"

/* From now until the test ends, stderr goes to a file. */
void start_listening(void);

/* Waits for a line that matches a wildcard pattern, which is formatted first. */
#define expect_line(...) expect_line_at(HERE, __VA_ARGS__)
void expect_line_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

size_t count_lines(void);

/* As in "QP 0x40002 of pid 7 (test_explanations)". Lasts until the test ends. */
const char *name_of(uint32_t qpn, pid_t pid);
const char *own_name(const struct endpoint *endpoint);
