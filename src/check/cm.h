/* What librdmacm tells the checks. Each does nothing unless checking. */
#pragma once

#include "check/tracked.h"

void vb_check_cm_created(void *object, enum vb_tracked_kind kind);
void vb_check_cm_destroyed(void *object);

/* Reports an id whose destruction has waited too long. */
void vb_check_cm_unacknowledged(void *id, unsigned events);
