/* What a path and the fault rules do to a message of the connection manager. */
#pragma once

#include "link/management.h"

/* May flip a bit of the message. Returns how long it takes to arrive, or VB_NEVER if it is lost. */
uint64_t vb_message_suffer(struct vb_mad *mad, const struct vb_cm_peer *peer,
			   const struct vb_way *way);
