/* Finding out before the program starts whether its packets could be sent and captured. */
#pragma once

#include "fabric/settings.h"

bool vb_wire_probe(const struct vb_settings *settings, bool starts_capture, struct vb_error *error);
