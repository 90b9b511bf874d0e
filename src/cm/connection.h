/* The program's side of connecting and disconnecting. These need the lock. */
#pragma once

#include "cm/id.h"

/* Tells the peer that the id is going away. */
void vb_connection_abandon(struct vb_id *id);

/* Moves the id's QP as an event calls for, which may change the event. May release the lock. */
void vb_connection_prepare_event(struct vb_id *id, struct rdma_cm_event *event);
