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

/* Every address belongs to it. */
enum {
	DEVICE = 0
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

static void receive(const struct vb_cm_peer *sender, const struct vb_mad *mad)
{
	if (vb_condition_port_is_up(DEVICE))
		cm_receiver(sender, mad);
}

static void send_mad(struct vb_cm_peer *peer, const struct vb_mad *mad)
{
	if (vb_condition_port_is_up(DEVICE))
		vb_management_send(peer, mad);
}

static bool locate(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16])
{
	return vb_condition_port_is_up(DEVICE) && vb_management_locate(address, peer, source);
}

static int fault(enum vb_call call)
{
	if (vb_check_is_on())
		vb_reason_take();
	return vb_fault_device_call(call, DEVICE);
}

static uint8_t gid_index(uint8_t sgid_index)
{
	return vb_condition_gid_index(DEVICE, sgid_index);
}

static void on_device_death(struct vb_timer *timer)
{
	vb_condition_on_death(DEVICE, timer);
}

static bool is_dead(struct ibv_context *context)
{
	return !vb_arena_of(context) || vb_context_record(vb_arena_of(context))->device_is_dead;
}

static int attach(const uint8_t gid[16], vb_cm_receiver *receiver)
{
	cm_receiver = receiver;
	return vb_attach_process() ? vb_management_attach(gid, receive) : errno;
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
	.lend_context = vb_context_lend,
	.pd_is_unused = vb_pd_is_unused,
	.is_attached = vb_management_is_attached,
	.attach = attach,
	.locate = locate,
	.send = send_mad,
	.fault = fault,
	.spare_from_faults = vb_fault_spare,
	.gid_index = gid_index,
	.on_device_death = on_device_death,
	.is_dead = is_dead,
	.is_checking = vb_check_is_on,
	.created = vb_check_cm_created,
	.destroyed = vb_check_cm_destroyed,
	.unacknowledged = vb_check_cm_unacknowledged,
	.note_reason = vb_note_reason,
	.refused = vb_check_refused,
};
