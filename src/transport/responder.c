/* Finds the QP that a request is for, and executes the request there. */
#include "transport/responder.h"

#include "fabric/bells.h"
#include "transport/flush.h"
#include "transport/receive.h"
#include "transport/sequence.h"
#include "transport/telling.h"
#include "transport/verdict.h"

bool vb_qp_fail(struct vb_qp_record *qp)
{
	uint32_t state = vb_qp_state(qp);

	while (state != IBV_QPS_RESET && state != IBV_QPS_ERR) {
		if (atomic_compare_exchange_weak(&qp->state, &state, IBV_QPS_ERR)) {
			vb_tell_failure(qp);
			return true;
		}
	}
	return false;
}

void vb_qp_fail_with_event(struct vb_qp_record *qp, enum ibv_event_type event)
{
	if (!vb_qp_fail(qp))
		return;
	/* The cause comes before the events that the owner's flush raises. */
	vb_object_raise(&qp->object, event);
	vb_bell_ring_for_qp(qp->object.owner, qp->object.number);
}

VB_COLD enum vb_outcome vb_responder_fail(struct vb_qp_record *qp, enum vb_outcome outcome)
{
	const struct vb_outcome_rule *rule = &vb_outcome_rules[outcome];

	vb_verdict_on_qp(qp, outcome);
	if (!vb_outcome_fails_responder(outcome, qp->type))
		return outcome;
	if (rule->consequence == VB_REFUSED)
		vb_qp_fail_with_event(qp, rule->event);
	else if (vb_qp_fail(qp))
		vb_bell_ring_for_qp(qp->object.owner, qp->object.number);
	return outcome;
}

enum vb_outcome vb_responder_find(struct vb_responder *responder, uint32_t qpn, const uint8_t *dgid,
				  enum ibv_qp_type sender_type, const struct vb_request *request)
{
	uint32_t number = vb_qpn_resolve(dgid, qpn);
	const struct vb_qp_record *qp = responder->qp =
		vb_number_find(responder->guard, VB_TABLE_QP, number, &responder->arena);

	/* One that exists, but that we cannot map, has to wait. */
	if (vb_unlikely(!qp))
		return vb_number_entry(VB_TABLE_QP, number) ? VB_BUSY : VB_NO_SUCH_QP;
	if (vb_unlikely(vb_port_is_down(responder->arena, qp)))
		return VB_PEER_PORT_DOWN;
	if (dgid && vb_unlikely(!vb_qp_is_at(qp, dgid, qpn)))
		return VB_NO_ROUTE;
	/* A process that did not ask for packets gets none, whatever else its fabric does. */
	if (vb_unlikely(request->from_wire) && !qp->on_wire &&
	    !vb_process_get(qp->object.owner)->wire)
		return VB_NO_ROUTE;

	enum vb_outcome outcome = vb_responder_check_alive(qp);

	if (vb_unlikely(outcome))
		return outcome;
	if (vb_unlikely(qp->type != vb_partner_type(sender_type)))
		return VB_PEER_OF_OTHER_TYPE;
	if (qp->type == IBV_QPT_UD && request->qkey != qp->attr.qkey)
		return VB_WRONG_QKEY;
	return VB_DONE;
}

static bool is_atomic(const struct vb_operation *operation)
{
	return operation->action == VB_ACTION_ATOMIC || operation->action == VB_ACTION_ATOMIC_WRITE;
}

static enum vb_outcome open_target(const struct vb_destination *destination,
				   const struct vb_request *request, struct vb_span *target)
{
	const struct vb_qp_record *qp = destination->qp;
	const struct vb_operation *operation = request->operation;
	const struct ibv_sge range = { request->address, request->length + request->to_come,
				       request->rkey };

	if (vb_unlikely(!vb_responder_allows(qp, operation)))
		return VB_OPERATION_NOT_ENABLED;
	if (is_atomic(operation) && request->address % sizeof(uint64_t))
		return VB_MISALIGNED_ATOMIC;
	/* The specification has the key of an empty transfer ignored. */
	if (vb_unlikely(!range.length)) {
		*target = (struct vb_span){ 0 };
		return VB_DONE;
	}

	const struct vb_key_record *key =
		vb_key_check(&destination->who, &range, operation->remote_access);

	if (vb_unlikely(!key))
		return VB_BAD_RKEY;
	vb_key_span(target, destination->arena, key, range.addr, request->length);
	vb_span_prefetch_next(target, request->to_come);
	return VB_DONE;
}

static enum vb_outcome apply_atomic(const struct vb_span *target, struct vb_request *request)
{
	enum ibv_wc_opcode kind = request->operation->completion;
	enum vb_atomic_op op = kind == IBV_WC_FETCH_ADD	  ? VB_ATOMIC_ADD
			       : kind == IBV_WC_COMP_SWAP ? VB_ATOMIC_COMPARE_SWAP
							  : VB_ATOMIC_STORE;

	/* A zero-based address can be aligned where the memory behind it is not. */
	if ((target->region ? target->region->address + target->offset : (uintptr_t)target->bytes) %
	    sizeof(uint64_t))
		return VB_MISALIGNED_ATOMIC;

	int result =
		vb_span_atomic(target, op, request->operand, request->swap, &request->original);

	return vb_copy_outcome(vb_spans_blame(result, target, target), VB_REMOTE_MEMORY_GONE,
			       VB_REMOTE_MEMORY_GONE);
}

/* Only the last packet needs a receive, so the others land without one. They are not sent twice. */
static enum vb_outcome write_with_immediate(const struct vb_destination *destination,
					    const struct vb_request *request,
					    const struct vb_span *target)
{
	enum vb_outcome outcome = vb_receive(destination, request, target);

	if (vb_likely(outcome != VB_NO_RECEIVE) || request->is_retry)
		return outcome;

	uint32_t early = vb_before_last_segment(destination->qp, request->length);

	outcome = vb_copy_outcome(vb_spans_copy_part(target, 0, request->data, 0, early),
				  VB_REMOTE_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
	return outcome ? outcome : VB_NO_RECEIVE;
}

static enum vb_outcome read_or_lend(const struct vb_request *request, const struct vb_span *target)
{
	if (request->lent && target->bytes) {
		*request->lent = target->bytes;
		return VB_DONE;
	}
	return vb_copy_outcome(vb_spans_copy(request->data, target, request->length),
			       VB_LOCAL_MEMORY_GONE, VB_REMOTE_MEMORY_GONE);
}

static enum vb_outcome execute(const struct vb_destination *destination, struct vb_request *request)
{
	const struct vb_operation *operation = request->operation;
	struct vb_span target;

	if (operation->action == VB_ACTION_SEND)
		return vb_receive(destination, request, NULL);
	if (vb_unlikely(operation->action == VB_ACTION_FLUSH))
		return vb_flush_execute(destination, request);

	enum vb_outcome outcome = open_target(destination, request, &target);

	if (vb_unlikely(outcome))
		return outcome;
	if (is_atomic(operation))
		return apply_atomic(&target, request);
	if (operation->action == VB_ACTION_READ)
		return read_or_lend(request, &target);
	if (operation->has_immediate)
		return write_with_immediate(destination, request, &target);
	return vb_copy_outcome(vb_spans_copy(&target, request->data, request->length),
			       VB_REMOTE_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
}

enum vb_outcome vb_respond(const struct vb_responder *responder, struct vb_request *request)
{
	struct vb_qp_record *qp = responder->qp;

	if (vb_unlikely(vb_responder_awaits_first(qp)) && !atomic_exchange(&qp->established, true))
		vb_object_raise(&qp->object, IBV_EVENT_COMM_EST);

	struct vb_destination destination = vb_destination_at(responder);
	enum vb_outcome outcome = vb_unlikely(qp->type == IBV_QPT_XRC_RECV)
					  ? vb_destination_redirect(&destination, request->srqn)
					  : VB_DONE;

	if (vb_watches_requests())
		vb_tell_executing(request);
	if (vb_likely(!outcome))
		outcome = execute(&destination, request);
	if (vb_watches_requests())
		vb_tell_executing(NULL);
	if (vb_likely(!outcome))
		return VB_DONE;
	/* Memory vanishes before its process is marked dead; a dead host sends no NAK. */
	if (vb_qp_is_orphaned(qp))
		return VB_NO_SUCH_QP;
	if (request->is_replay)
		return outcome;
	vb_verdict_on_request(&destination, request, outcome);
	return vb_responder_fail(qp, outcome);
}
