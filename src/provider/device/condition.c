/* Applies injected port, GID, CQ and device faults to this process's contexts. */
#include "provider/device/condition.h"

#include "base/clock.h"
#include "provider/control/qp.h"
#include "provider/device/device.h"
#include "provider/device/gid_table.h"
#include "provider/device/limits.h"
#include "provider/events.h"

static struct condition {
	atomic_bool port_is_down;
	_Atomic unsigned gid_shift;
} conditions[VB_MAX_DEVICES];

static struct vb_timer *_Atomic death_timer;

static struct vb_context_record *record_of(const struct vb_soft_context *context)
{
	return vb_context_record(context->allocator.arena);
}

bool vb_condition_port_is_up(unsigned device)
{
	return !conditions[device].port_is_down;
}

uint8_t vb_condition_gid_index(unsigned device, uint8_t index)
{
	return (uint8_t)((index + vb_main_gid_index() + conditions[device].gid_shift) %
			 VB_GID_TABLE_SIZE);
}

static void place_gids(struct vb_context_record *record)
{
	record->gid_shift = vb_condition_gid_index(record->device, 0);
}

void vb_condition_describe(struct vb_context_record *record)
{
	place_gids(record);
	record->port_is_down = conditions[record->device].port_is_down;
}

/* A fault strikes all of a device's ports. */
static void raise_for_ports(struct vb_soft_context *context, enum ibv_event_type type)
{
	for (uint32_t number = VB_FIRST_PORT; vb_port_id(context->allocator.arena, number);
	     number++)
		vb_events_raise(context, type, number);
}

static void show_port(struct vb_soft_context *context, void *notify)
{
	struct vb_context_record *record = record_of(context);
	bool is_down = conditions[record->device].port_is_down;

	if (record->device_is_dead)
		return;
	record->port_is_down = is_down;
	if (*(bool *)notify)
		raise_for_ports(context, is_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

bool vb_condition_set_port(unsigned device, bool up, bool notify)
{
	if (atomic_exchange(&conditions[device].port_is_down, !up) == !up)
		return false;
	vb_contexts_visit(device, show_port, &notify);
	return true;
}

static void show_gids(struct vb_soft_context *context, void *notify)
{
	if (record_of(context)->device_is_dead)
		return;
	place_gids(record_of(context));
	if (*(bool *)notify)
		raise_for_ports(context, IBV_EVENT_GID_CHANGE);
}

void vb_condition_move_gids(unsigned device, bool notify)
{
	/* An InfiniBand port's own GID is always its first. */
	if (!vb_limits.is_infiniband)
		conditions[device].gid_shift += VB_GID_TABLE_SIZE / 2;
	vb_contexts_visit(device, show_gids, &notify);
}

struct overrun {
	struct vb_guard *guard;
	uint32_t qpn;
	bool found;
};

static void overrun_cq(struct overrun *overrun, const struct vb_proxy *cq)
{
	unsigned depth = vb_guard_depth(overrun->guard);
	struct vb_cq_record *record =
		vb_object_find(overrun->guard, cq->context->allocator.arena, cq->handle);

	if (record) {
		vb_cq_overrun(record);
		overrun->found = true;
	}
	vb_guard_drop_to(overrun->guard, depth);
}

static void overrun_cqs_of(struct overrun *overrun, const struct vb_soft_qp *qp)
{
	if (vb_object_find(overrun->guard, qp->proxy.context->allocator.arena, qp->proxy.handle)) {
		if (qp->send_cq)
			overrun_cq(overrun, &qp->send_cq->proxy);
		if (qp->recv_cq)
			overrun_cq(overrun, &qp->recv_cq->proxy);
	}
	vb_guard_drop_all(overrun->guard);
}

static void overrun_in(struct vb_soft_context *context, void *argument)
{
	struct overrun *overrun = argument;

	vb_list_for_each(node, &context->proxies) {
		const struct vb_proxy *proxy = vb_container_of(node, struct vb_proxy, node);

		if (!overrun->qpn && proxy->handle.kind == VB_KIND_CQ)
			overrun_cq(overrun, proxy);
		else if (proxy->handle.kind == VB_KIND_QP &&
			 ((const struct vb_soft_qp *)proxy)->verbs.qp_num == overrun->qpn)
			overrun_cqs_of(overrun, (const struct vb_soft_qp *)proxy);
	}
}

bool vb_condition_overrun(unsigned device, uint32_t qpn)
{
	struct overrun overrun = { .guard = vb_guard_get(), .qpn = qpn };

	if (overrun.guard)
		vb_contexts_visit(device, overrun_in, &overrun);
	return overrun.found;
}

static void kill_context(struct vb_soft_context *context, void *found)
{
	struct vb_context_record *record = record_of(context);

	if (atomic_exchange(&record->device_is_dead, true))
		return;
	record->port_is_down = true;
	/* Its QPs fail by the first poll that follows the event. */
	vb_process_alert(vb_self, VB_ATTENTION_QUEUES);
	vb_events_raise(context, IBV_EVENT_DEVICE_FATAL, 0);
	*(bool *)found = true;
}

bool vb_condition_kill(unsigned device)
{
	struct vb_timer *removal_timer = death_timer;
	bool found = false;

	vb_contexts_visit(device, kill_context, &found);
	if (removal_timer)
		vb_timer_arm(removal_timer, vb_now());
	return found;
}

void vb_condition_on_death(struct vb_timer *timer)
{
	death_timer = timer;
}
