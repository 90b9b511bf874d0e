#include "verbs/cm_services.h"

#include "base/random.h"
#include "fabric/hosts.h"
#include "fabric/settings.h"
#include "provider/context.h"

static vb_pid self(void)
{
	return vb_self;
}

static bool serves_interface(void)
{
	return vb_settings()->netdev[0];
}

static int attach(const uint8_t gid[16], vb_cm_receiver *receiver)
{
	return vb_attach_process() ? vb_management_attach(gid, receiver) : errno;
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
	.attach = attach,
	.locate = vb_management_locate,
	.send = vb_management_send,
};
