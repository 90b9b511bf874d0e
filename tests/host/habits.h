/*
 * What the suites about a host program's habits share. Each habit is tried in a process of its own.
 */
#pragma once

#include "support/harness.h"

enum {
	NOBODY = 65534,
	/* More than an owner copies at once, and not a whole number of pages. */
	LONG_MESSAGE = 200000,
};

typedef void habit(struct peer *parent, const void *argument);

/* Runs the body in a fresh process, and waits for it to succeed. */
void in_own_process(habit *body, const void *argument);

/* Opens a device, moves data, and closes everything again. */
void use_device(void);

/* Gives an endpoint whose buffer is shared pages where it can be, or one that never is. */
struct endpoint *endpoint_with(int sharing);

/* The two ends of a SEND, a WRITE, a READ and an atomic. Both check the bytes. */
void request_everything(struct endpoint *endpoint, struct peer *peer);
void answer_everything(struct endpoint *endpoint, struct peer *peer);

/* How many entries of /proc/self/DIRECTORY there are, or how many link to a path with `part`. */
int count_in_proc(const char *directory, const char *part);
int count_mappings(const char *part);

void use_up_descriptors(void);
void skip_unless_root(void);
void become_nobody(void);
