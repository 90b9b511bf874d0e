/* The devices as the connection manager has them open. */
#pragma once

#include "cm/id.h"

/* With the lock: opens the devices and starts receiving messages, unless that has been done. */
int vb_cm_attach(void);

/* With the lock: counts the channels, ids and lists of devices that the program has. */
void vb_cm_count_users(int change);

/* Without the lock: once there are none, lets go of all that the program cannot still refer to. */
void vb_cm_detach_if_unused(void);

/* With the lock. Gives the id the device and port that its own address and its route lead to. */
void vb_id_use_device(struct vb_id *id);

const struct ibv_device_attr *vb_id_device_attr(const struct vb_id *id);
