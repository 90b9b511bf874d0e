/* The numbers and names in a rule. Errors say what would be valid. The locale has no part in it. */
#pragma once

#include "base/error.h"

struct vb_name {
	const char *name; /* NULL ends a table */
	uint32_t value;
};

extern const struct vb_name vb_errno_names[], vb_status_names[], vb_opcode_names[];

/* Finds a name in any letter case, with or without `prefix`. `what` is "an opcode", say. */
bool vb_read_name(uint32_t *value, const char *text, const struct vb_name *names,
		  const char *prefix, const char *what, struct vb_error *error);

/* Sets `*call` to an enum vb_call. */
bool vb_read_call(int *call, const char *text, struct vb_error *error);

/* Decimal, or hexadecimal after 0x. */
bool vb_read_number(uint64_t *value, const char *text, uint64_t least, uint64_t most,
		    struct vb_error *error);

bool vb_read_rate(double *rate, const char *text, struct vb_error *error);
bool vb_read_gbps(uint64_t *bits_per_second, const char *text, struct vb_error *error);
bool vb_read_time(uint64_t *nanoseconds, const char *text, struct vb_error *error);
