/* Applies the `fail:` rules to a call. */
#include "fault/failing.h"

#include <string.h>

#include "base/explain.h"
#include "base/layer.h"
#include "fault/tally.h"

static VB_THREAD_LOCAL bool is_spared;

void vb_fault_spare(bool spared)
{
	is_spared = spared;
}

static int refuse(int err)
{
	if (err)
		errno = err;
	return err;
}

static int apply_rules(const struct vb_occasion *occasion)
{
	const struct vb_call_facts *call = &vb_calls[occasion->call];
	int err = 0;

	if (is_spared)
		return 0;
	vb_tally_count(occasion->call);
	/* Every rule counts the call, even if an earlier one has failed it. */
	vb_for_each_fault(fault)
	{
		if (fault->rule.kind != VB_FAULT_FAIL || !vb_fault_strikes(fault, occasion) || err)
			continue;
		err = fault->rule.error ? fault->rule.error : call->usual_error;
		vb_fault_announce(fault, "%s fails with \"%s\"", call->name, strerror(err));
		vb_note_reason("a fault rule caused it");
	}
	return refuse(err);
}

bool vb_fault_is_dead(struct ibv_context *context)
{
	const struct vb_insight *insight = vb_insight_of(context);

	return insight->is_dead && insight->is_dead(context);
}

int vb_fault_screen_call(enum vb_call call, struct ibv_context *context, const struct ibv_qp *qp,
			 uint32_t opcodes)
{
	if (vb_calls[call].class == VB_CALL_CONTROLS && vb_fault_is_dead(context))
		return refuse(vb_refuse(EIO, "the device has had a fatal error"));
	return apply_rules(&(struct vb_occasion){ .call = (int)call,
						  .device = vb_context_device_number(context),
						  .qpn = qp ? qp->qp_num : 0,
						  .opcodes = opcodes });
}

int vb_fault_device_call(enum vb_call call, int device)
{
	int err = vb_plan_start();

	if (err || !vb_faults_are_on())
		return refuse(err);
	return apply_rules(&(struct vb_occasion){ .call = (int)call, .device = device });
}

int vb_fault_call(enum vb_call call, struct ibv_context *context_or_null)
{
	if (!context_or_null)
		return vb_fault_device_call(call, VB_ANY);
	return vb_faults_are_on() ? vb_fault_screen_call(call, context_or_null, NULL, 0) : 0;
}

int vb_fault_open(struct ibv_device *device)
{
	return vb_fault_device_call(
		VB_CALL_ibv_open_device,
		vb_device_number(vb_container_of(device, struct vb_device, verbs)));
}
