/* Turns what the device tells into findings. */
#include "check/hazards.h"

#include <string.h>

#include "base/hazard.h"
#include "base/portability.h"
#include "check/finding.h"

static void on_hazard(enum vb_hazard hazard, const char *text)
{
	VB_FINDING(finding);

	vb_find(&finding, VB_WARNING,
		hazard == VB_HAZARD_DROPPED_MESSAGE ? "dropped-message" : "rnr-wait", "QP", "%s",
		text);
	vb_finding_report(&finding);
}

static void on_unportable(const struct vb_unportable *what)
{
	VB_FINDING(finding);

	vb_find(&finding, what->depends_on_host ? VB_WARNING : VB_ERROR, "not-portable", "",
		"on Linux this call fails (%s): %s", strerror(what->err), what->reason);
	vb_finding_report(&finding);
}

void vb_check_listen(void)
{
	vb_portability_listen(on_unportable);
	vb_hazards_listen(on_hazard);
}
