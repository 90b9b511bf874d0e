/* The connection manager's messages that a hostile card holds back. For the service thread. */
#pragma once

#include "link/management.h"

/* Hands the message to `receive`, now or a few milliseconds later. Messages keep their order. */
void vb_late_messages_pass_on(vb_cm_receiver *receive, const struct vb_cm_message *message);

/* When the inbox closes. */
void vb_late_messages_forget(void);
