/* How a device tells --check of trouble that no completion or event shows the program. */
#pragma once

#include <stdbool.h>

enum vb_hazard {
	VB_HAZARD_DROPPED_MESSAGE,
	VB_HAZARD_LONG_RNR_WAIT,
};

/* It may be called on any thread, with the locks of the data path held. */
typedef void vb_hazard_listener(enum vb_hazard hazard, const char *text);

void vb_hazards_listen(vb_hazard_listener *listener);

/* Whether anybody listens, for callers who have a text to write first. */
bool vb_hazards_are_wanted(void);

void vb_hazard_tell(enum vb_hazard hazard, const char *text);
