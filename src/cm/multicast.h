/* An id's multicast groups. These need the lock. */
#pragma once

#include "cm/channel.h"

/* Attaches the id's QP as the program takes the join's event, which becomes an error on failure. */
void vb_group_attach(struct vb_id *id, struct vb_cm_event *event);

void vb_groups_forget(struct vb_id *id);
