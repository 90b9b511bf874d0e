/* Events that were taken and never acknowledged. */
#pragma once

#include "check/tracked.h"

void vb_check_install_events(struct vb_ops *ops);

/* Before a destruction, which would wait for ever: reports that, and lets it through. */
void vb_check_events_before_destroying(const char *verb, struct vb_tracked *tracked);

/* For an object that is never destroyed. */
void vb_check_events_left(const struct vb_tracked *tracked);
