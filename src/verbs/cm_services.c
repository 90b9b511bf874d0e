/* The table of services that libibverbs gives librdmacm. */
#include "verbs/cm_services.h"

#include "base/explain.h"
#include "base/random.h"
#include "check/cm.h"
#include "check/layer.h"
#include "check/refusal.h"
#include "fabric/hosts.h"
#include "fabric/settings.h"
#include "fault/failing.h"
#include "provider/context.h"
#include "provider/control/pd.h"
#include "provider/device/condition.h"
#include "provider/device/device.h"
#include "provider/device/limits.h"

/* A call may come before its id has a device, so fault rules count them all as this device's. */
enum {
	DEVICE_OF_CALLS = 0
};

static vb_cm_receiver *cm_receiver;

static vb_pid self(void)
{
	return vb_self;
}

static bool serves_interface(void)
{
	return vb_settings()->netdev[0];
}

/* Devices and their ports are announced in order. */
static uint8_t device_index(const struct vb_cm_peer *peer)
{
	return (uint8_t)(peer->port / vb_model.ports);
}

static uint8_t port_number(const struct vb_cm_peer *peer)
{
	return (uint8_t)(peer->port % vb_model.ports + VB_FIRST_PORT);
}

bool vb_cm_port_is_up(const struct vb_cm_peer *peer)
{
	return vb_condition_port_is_up(device_index(peer)) && !vb_management_port(peer)->is_down;
}

static void receive(const struct vb_cm_peer *sender, const struct vb_mad *mad)
{
	if (vb_cm_port_is_up(sender))
		cm_receiver(sender, mad);
}

static void send_mad(struct vb_cm_peer *peer, const struct vb_mad *mad)
{
	if (vb_cm_port_is_up(peer))
		vb_management_send(peer, mad);
}

static bool locate(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16])
{
	return vb_management_locate(address, peer, source) && vb_cm_port_is_up(peer);
}

static int fault(enum vb_call call)
{
	if (vb_check_is_on())
		vb_reason_take();
	return vb_fault_device_call(call, DEVICE_OF_CALLS);
}

static uint8_t gid_index(const struct vb_cm_peer *peer)
{
	return vb_condition_gid_index(device_index(peer), peer->sgid_index);
}

static bool is_dead(struct ibv_context *context)
{
	return !vb_arena_of(context) || vb_context_record(vb_arena_of(context))->device_is_dead;
}

static int attach(struct ibv_context *const *contexts, vb_cm_receiver *receiver)
{
	uint32_t ports[VB_PROCESS_PORTS] = { 0 };

	_Static_assert(VB_MAX_DEVICES * VB_DEVICE_PORTS <= VB_PROCESS_PORTS, "room for every port");
	if (!vb_attach_process())
		return errno;
	for (size_t i = 0; contexts[i]; i++) {
		/* Not the context's own: a forked child's copy may have lost its arena. */
		if (!vb_device_enter(vb_container_of(contexts[i]->device, struct vb_device, verbs),
				     &ports[i * vb_model.ports]))
			return ENOMEM;
	}
	cm_receiver = receiver;
	return vb_management_attach(ports, receive);
}

const struct vb_cm_services verbena_cm = {
	.self = self,
	.process_alive = vb_process_alive,
	.random = vb_random,
	.timer_arm = vb_timer_arm,
	.host_has_address = vb_host_has_address,
	.serves_interface = serves_interface,
	.port_bind = vb_port_bind,
	.port_listen = vb_port_listen,
	.port_release = vb_port_release,
	.hold_membership = vb_membership_hold,
	.release_membership = vb_membership_release,
	.attach_process = vb_attach_process,
	.lend_context = vb_context_lend,
	.pd_is_unused = vb_pd_is_unused,
	.is_attached = vb_management_is_attached,
	.attach = attach,
	.locate = locate,
	.use_source = vb_management_use_source,
	.send = send_mad,
	.hears_of_death = vb_management_hears_of_death,
	.fault = fault,
	.spare_from_faults = vb_fault_spare,
	.device_index = device_index,
	.port_number = port_number,
	.gid_index = gid_index,
	.on_device_death = vb_condition_on_death,
	.is_dead = is_dead,
	.trace = vb_trace_text,
	.begin_sleep = vb_sleep_begin,
	.end_sleep = vb_sleep_end,
	.is_checking = vb_check_is_on,
	.created = vb_check_cm_created,
	.destroyed = vb_check_cm_destroyed,
	.unacknowledged = vb_check_cm_unacknowledged,
	.note_reason = vb_note_reason,
	.refused = vb_check_refused,
};
