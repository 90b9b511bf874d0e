/* Passes a device's hazards to the one listener. */
#include "base/hazard.h"

static vb_hazard_listener *_Atomic current;

void vb_hazards_listen(vb_hazard_listener *listener)
{
	current = listener;
}

bool vb_hazards_are_wanted(void)
{
	return current;
}

void vb_hazard_tell(enum vb_hazard hazard, const char *text)
{
	vb_hazard_listener *listener = current;

	if (listener)
		listener(hazard, text);
}
