/* Makes a failure on a hostile card small: as few behaviours, and as few subjects, as will do. */
#pragma once

#include "base/behaviours.h"
#include "cli/trial.h"

/* A hostile run, which the same list and seed repeat. */
struct vb_failure {
	uint32_t behaviours; /* a bit for each */
	char *subjects;	     /* the list's items that start with '@', each after a comma */
	uint64_t seed;

	struct vb_trial trial;
	char *problem; /* such as "hung" */
	char *output;  /* its last lines */
	json_t *journal;
};

/* As --hostile takes it, in a new string. */
char *vb_hostile_list_text(uint32_t behaviours, const char *subjects);

/* Runs the program. If it fails, and `failure` is not NULL, the run replaces that. */
bool vb_fails(uint32_t behaviours, const char *subjects, uint64_t seed, struct vb_failure *failure);

/* The behaviours that a journal's event names. */
uint32_t vb_behaviours_of(const json_t *event);

void vb_shrink(struct vb_failure *failure);

void vb_failure_free(struct vb_failure *failure);
