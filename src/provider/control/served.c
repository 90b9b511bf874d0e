/* Looks for QPs that have served a request, until one is found. */
#include "provider/control/served.h"

#include "base/clock.h"
#include "base/witness.h"
#include "fabric/service.h"
#include "fabric/settings.h"
#include "transport/sequence.h"

#define INTERVAL (50 * VB_MILLISECOND)

static atomic_bool has_looked;

/* Another thread may be changing the QP, and the next look then makes up for this one. */
__attribute__((no_sanitize("thread"))) static bool has_served(const struct vb_soft_qp *qp)
{
	const struct vb_qp_record *record = qp->requester.qp;
	enum ibv_qp_state state = vb_qp_state(record);

	if (vb_is_connected(record->type))
		return state >= IBV_QPS_RTR &&
		       vb_expected_psn(record) != (record->attr.rq_psn & VB_PSN_MASK);
	/* A flush consumes receives too, so a QP that has failed shows nothing. */
	return vb_state_receives(state) && qp->rq && (uint32_t)atomic_load(&qp->rq->consumed);
}

static void look_at_context(struct vb_soft_context *context, void *argument VB_UNUSED)
{
	struct vb_guard *guard = vb_guard_get();

	vb_list_for_each(node, &context->proxies) {
		const struct vb_proxy *proxy = vb_container_of(node, struct vb_proxy, node);

		if (!guard || proxy->handle.kind != VB_KIND_QP || vb_proxy_is_inherited(proxy))
			continue;
		/* The record is found only once the QP is whole, and lasts under the guard. */
		if (vb_object_find(guard, context->allocator.arena, proxy->handle) &&
		    ((const struct vb_soft_qp *)proxy)->requester.qp &&
		    has_served((const struct vb_soft_qp *)proxy))
			vb_witness_request();
		vb_guard_drop_all(guard);
	}
}

/* Also at exit, for a program that leaves its QPs alive. */
__attribute__((destructor)) static void look_at_all(void)
{
	for (unsigned device = 0;
	     has_looked && vb_self && vb_witness_is_waiting() && device < VB_MAX_DEVICES; device++)
		vb_contexts_visit(device, look_at_context, NULL);
}

static void look_again(struct vb_timer *timer)
{
	look_at_all();
	if (vb_witness_is_waiting())
		vb_timer_arm(timer, vb_now() + INTERVAL);
}

void vb_served_look(const struct vb_soft_qp *qp)
{
	static struct vb_timer timer = { .fire = look_again };

	if (!vb_witness_is_waiting() || vb_proxy_is_inherited(&qp->proxy))
		return;
	has_looked = true;
	if (has_served(qp))
		vb_witness_request();
	vb_timer_arm(&timer, vb_now() + INTERVAL);
}
