/* The devices as the connection manager has them open. */
#pragma once

#include "cm/id.h"

enum {
	VB_CM_PORT = 1
};

/* With the lock: opens the devices and starts receiving messages, once in each process. */
int vb_cm_attach(void);

/* With the lock. Every address belongs to the first device. */
void vb_id_use_device(struct vb_id *id);

const struct ibv_device_attr *vb_cm_device_attr(void);
