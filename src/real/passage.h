/*
 * One call's way from the program, through the layers, to the system's library.
 *
 * The layers' table has one operation for several verbs, and no place for some arguments and
 * results. Those travel beside it, so that the system gets the very call that the program made.
 */
#pragma once

#include <stdbool.h>

#include "base/list.h"

struct vb_passage {
	/* From the program. */
	void *given; /* its own attributes */
	int number;  /* a mask, a LID or an access that the operation lacks */
	int form;    /* which of an operation's verbs it called */
	const void *destroys;

	/* From the system. */
	bool has_arrived;
	int result, error;

	struct vb_passage *outer;
	struct vb_list node;
	int cancel_state;
};

/* NULL in a post or a poll. */
extern VB_THREAD_LOCAL struct vb_passage *vb_passage;

/* The system's library and its providers call verbs too. Those calls are not the program's. */
extern VB_THREAD_LOCAL bool vb_is_in_system;

void vb_passage_begin(struct vb_passage *passage);

/* Leaves errno as the system left it, if the call got that far. */
void vb_passage_end(struct vb_passage *passage);

/* Declares `passage`, which lasts to the end of the block. Takes its first members by name. */
#define VB_PASSAGE(...)                                                                    \
	struct vb_passage passage                                                          \
		__attribute__((cleanup(vb_passage_end))) = { .outer = NULL, __VA_ARGS__ }; \
	vb_passage_begin(&passage)

bool vb_system_enter(void);
void vb_system_leave(const bool *was_inside);

/* The rest of the block calls the system's library. */
#define VB_IN_SYSTEM                                                                    \
	const bool vb_was_in_system __attribute__((cleanup(vb_system_leave), unused)) = \
		vb_system_enter()

/*
 * Returns an object that the system has just made. It may have the address of one that another
 * thread is destroying, so this waits until the layers have forgotten that one.
 */
void *vb_fresh(void *object);
