/* Listening, and the ids that requests make. All of it needs the lock. */
#pragma once

#include "cm/id.h"

/* Answers a REQ or SIDR_REQ that has not been seen before. */
void vb_listener_receive(const struct vb_cm_peer *sender, const struct vb_mad *request);

void vb_listener_stop(struct vb_id *id);
void vb_listener_forget_all(void);
