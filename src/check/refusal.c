/* Turns a failed call and its reason into a note. */
#include "check/refusal.h"

#include <string.h>

#include "base/explain.h"
#include "check/finding.h"
#include "check/layer.h"

int vb_check_refuse(const char *verb, int err, const char *reason)
{
	if (vb_checking) {
		VB_FINDING(finding);

		vb_find(&finding, VB_NOTE, "refused", "", "%s failed (%s)%s%s", verb, strerror(err),
			reason ? ": " : "", reason ? reason : "");
		vb_finding_report(&finding);
	}
	errno = err;
	return err;
}

int vb_check_refused(const char *verb, int err)
{
	return vb_check_refuse(verb, err, vb_reason_take());
}
