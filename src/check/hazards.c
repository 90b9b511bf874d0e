/* Turns what the device tells into findings. */
#include "check/hazards.h"

#include <string.h>

#include "base/hazard.h"
#include "check/finding.h"

static void on_hazard(enum vb_hazard hazard, const char *text)
{
	VB_FINDING(finding);

	vb_find(&finding, VB_WARNING,
		hazard == VB_HAZARD_DROPPED_MESSAGE ? "dropped-message" : "rnr-wait", "QP", "%s",
		text);
	vb_finding_report(&finding);
}

void vb_check_listen(void)
{
	vb_hazards_listen(on_hazard);
}
