/* What librdmacm needs beyond the public verbs. A process has one copy of the fabric, in here. */
#pragma once

#include "base/trace.h"
#include "check/tracked.h"
#include "fabric/service.h"
#include "fabric/sleep.h"
#include "fault/calls.h"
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
	/* See provider/membership.h, and vb_context_lend(). */
	void (*hold_membership)(void);
	void (*release_membership)(void);
	bool (*attach_process)(void);
	void (*lend_context)(struct ibv_context *context);
	bool (*pd_is_unused)(struct ibv_pd *pd);

	bool (*is_attached)(void);
	/* `contexts` has one for each device, in order, and then NULL. */
	int (*attach)(struct ibv_context *const *contexts, vb_cm_receiver *receiver);
	bool (*locate)(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16]);
	void (*use_source)(struct vb_cm_peer *peer, const uint8_t source[16]);
	void (*send)(struct vb_cm_peer *peer, const struct vb_mad *mad);
	bool (*hears_of_death)(const struct vb_cm_peer *peer, uint64_t since);
	/* Begins each call. As vb_fault_call(). */
	int (*fault)(enum vb_call call);
	/*
	 * While set, this thread's verbs stand for what a kernel would do, and no rule fails them.
	 */
	void (*spare_from_faults)(bool spared);
	/* Where the GID that a vb_cm_peer names is now. */
	uint8_t (*device_index)(const struct vb_cm_peer *peer);
	uint8_t (*port_number)(const struct vb_cm_peer *peer);
	uint8_t (*gid_index)(const struct vb_cm_peer *peer);
	/* Has the timer fire whenever a device dies. */
	void (*on_device_death)(struct vb_timer *timer);
	bool (*is_dead)(struct ibv_context *context);

	/* For --trace and `verbena status`. See base/trace.h and fabric/sleep.h. */
	void (*trace)(enum vb_trace_kind kind, const char *format, ...) VB_PRINTF(2, 3);
	void (*begin_sleep)(enum vb_sleep_kind kind, vb_address mailbox);
	void (*end_sleep)(void);

	/* For --check. See check/cm.h and check/refusal.h. */
	bool (*is_checking)(void);
	void (*created)(void *object, enum vb_tracked_kind kind);
	void (*destroyed)(void *object);
	void (*unacknowledged)(void *id, unsigned events);
	void (*note_reason)(const char *format, ...) VB_PRINTF(1, 2);
	int (*refused)(const char *call, int err);
};

/* Whether our port that reaches the peer passes messages. */
bool vb_cm_port_is_up(const struct vb_cm_peer *peer);

VB_EXPORT extern const struct vb_cm_services verbena_cm;
