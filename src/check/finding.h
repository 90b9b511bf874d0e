/* What a check found, and how it gets to the user. */
#pragma once

#include <stdio.h>

#include "base/compiler.h"
#include "base/stack.h"

enum vb_severity {
	VB_NOTE,
	VB_WARNING,
	VB_ERROR
};

/* An earlier moment that bears on a finding. */
struct vb_related {
	const char *event; /* "created", say. NULL if there is none. */
	struct vb_stack stack;
};

/* Filled under a lock, reported outside it. Nothing is found while `check` is NULL. */
struct vb_finding {
	const char *check;
	enum vb_severity severity;
	const char *object; /* its kind */
	unsigned count;
	char message[400];
	struct vb_related related[2];
};

void vb_findings_start(void);

/* As a list of frames, in the report's form. */
void vb_stack_write_json(FILE *out, const struct vb_stack *stack);

/* Fills `finding`, unless it already holds one as grave. Says whether it did. */
VB_COLD bool vb_find(struct vb_finding *finding, enum vb_severity severity, const char *check,
		     const char *object, const char *format, ...) VB_PRINTF(5, 6);

void vb_finding_relate(struct vb_finding *finding, const char *event, const struct vb_stack *stack);

/* Reports once for each check and stack. NULL stands for the caller's stack. Keeps errno. */
VB_COLD void vb_finding_report_at(const struct vb_finding *finding, const struct vb_stack *stack);

static inline void vb_finding_report(const struct vb_finding *finding)
{
	if (vb_unlikely(finding->check))
		vb_finding_report_at(finding, NULL);
}

/* Declares an empty finding without clearing all of it, as the data path has one in each call. */
#define VB_FINDING(name)        \
	struct vb_finding name; \
	(name).check = NULL
