/* What librdmacm needs beyond the public verbs. A process has one copy of the fabric, in here. */
#pragma once

#include "fabric/service.h"
#include "link/management.h"

struct vb_cm_services {
	vb_pid (*self)(void);
	bool (*process_alive)(vb_pid id);
	uint64_t (*random)(void);
	void (*timer_arm)(struct vb_timer *timer, uint64_t due);
	bool (*host_has_address)(const uint8_t address[16]);
	bool (*serves_interface)(void);
	int (*port_bind)(struct vb_port_name *name, struct vb_port **port);
	int (*port_listen)(struct vb_port *port);
	void (*port_release)(struct vb_port *port);
	int (*attach)(const uint8_t gid[16], vb_cm_receiver *receiver);
	bool (*locate)(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16]);
	void (*send)(struct vb_cm_peer *peer, const struct vb_mad *mad);
};

VB_EXPORT extern const struct vb_cm_services verbena_cm;
