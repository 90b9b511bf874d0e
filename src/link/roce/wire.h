/* Opening the link between hosts, and deciding which thread reads it when. */
#pragma once

#include "link/roce/receiver.h"
#include "link/roce/sender.h"

static inline bool vb_wire_is_open(void)
{
	return vb_descriptor_is_set(vb_wire_socket.descriptor);
}

/* Whenever the process joins. Does nothing unless the settings ask for packets. */
bool vb_wire_open(const struct vb_receiver_handlers *handlers, struct vb_error *error);

/* Receives for the whole host, from a thread that is polling a CQ. False if nothing came. */
bool vb_wire_poll(void);

/* For the service thread, after an alert: another process may have left packets for us. */
void vb_wire_attend(void);

/* How long this process's threads may be expected to go on polling. 0 if they are not. */
uint64_t vb_wire_pollers_trusted_for(uint64_t now);

/* Receives what is waiting, from a thread that may not come back. */
void vb_wire_drain(void);

/* The same, but it waits a little for another thread that is receiving. */
void vb_wire_drain_surely(void);

/* The caller is going to sleep or to drop a QP: nothing may wait for its next poll. */
void vb_wire_stop_polling(void);
