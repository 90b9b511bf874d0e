/* Decides which rules strike a work request or a packet. The device carries the decision out. */
#include "fault/requests.h"

#include <stdio.h>

#include "fault/plan.h"

static struct vb_occasion occasion_for(const struct vb_fault_target *target)
{
	if (!target)
		return (struct vb_occasion){ .call = VB_ANY, .device = VB_ANY, .is_anyones = true };
	return (struct vb_occasion){ .call = VB_ANY,
				     .device = target->device,
				     .qpn = target->qpn,
				     .opcodes = UINT32_C(1) << target->opcode,
				     .peer = target->peer };
}

struct words {
	char text[40];
};

static struct words words_for(const struct vb_fault_target *target)
{
	struct words words = { "a CM message" };

	if (target->opcode != VB_FAULT_OPCODE_CM)
		snprintf(words.text, sizeof(words.text), "a request of QP %#x", target->qpn);
	return words;
}

static bool may_strike(const struct vb_fault *fault, const struct vb_fault_target *target)
{
	enum vb_fault_kind kind = fault->rule.kind;

	return kind == VB_FAULT_COMPLETE || kind == VB_FAULT_DELAY || kind == VB_FAULT_REORDER ||
	       (kind == VB_FAULT_CORRUPT && target->payload) || vb_fault_awaits_request(fault);
}

static void decide(const struct vb_fault_target *target, struct vb_fault_decision *decision)
{
	const struct vb_occasion occasion = occasion_for(target);

	vb_for_each_fault(fault)
	{
		enum vb_fault_kind kind = fault->rule.kind;

		if (!may_strike(fault, target) || !vb_fault_strikes(fault, &occasion))
			continue;
		if (kind == VB_FAULT_DELAY) {
			decision->delay += fault->rule.delay;
			vb_fault_announce(fault, "%s is delayed", words_for(target).text);
		} else if (kind == VB_FAULT_REORDER) {
			decision->lateness += fault->rule.delay;
			vb_fault_announce(fault, "%s is out of order", words_for(target).text);
		} else if (kind == VB_FAULT_CORRUPT) {
			decision->corruption = fault;
			decision->flipped_bit = vb_chance_draw(~fault->stream, fault->seen) %
						(8 * (uint64_t)target->payload);
		} else if (kind != VB_FAULT_COMPLETE) {
			if (decision->event_count < VB_COUNT(decision->events))
				decision->events[decision->event_count++] = fault;
		} else if (!decision->failure) {
			decision->failure = fault;
			decision->status = fault->rule.status;
		}
	}
}

static bool awaits_events(const struct vb_fault_target *target, struct vb_fault_decision *decision)
{
	const struct vb_occasion occasion = occasion_for(target);
	bool waits = false;

	for (unsigned i = 0; i < decision->event_count; i++) {
		struct vb_fault *event = decision->events[i];

		if (!decision->has_set_off_events && !event->ended)
			vb_fault_set_off(event, &occasion);
		waits |= event->due != 0;
	}
	decision->has_set_off_events = true;
	return waits;
}

static void announce_failure(const struct vb_fault_target *target,
			     const struct vb_fault_decision *decision)
{
	vb_fault_announce(decision->failure, "a request of QP %#x fails", target->qpn);
}

static void announce_corruption(const struct vb_fault_target *target,
				const struct vb_fault_decision *decision)
{
	vb_fault_announce(decision->corruption, "%s has bit %u of byte %ju flipped",
			  words_for(target).text, (unsigned)(decision->flipped_bit % 8),
			  (uintmax_t)(decision->flipped_bit / 8));
}

static bool may_lose_packets(void)
{
	vb_for_each_fault(fault)
	{
		if (fault->rule.kind == VB_FAULT_DROP && !fault->ended)
			return true;
	}
	return false;
}

static bool loses_packet(const struct vb_fault_target *target)
{
	const struct vb_occasion occasion = occasion_for(target);
	bool lost = target && vb_plan_loses(target->loss_per_million);

	vb_for_each_fault(fault)
	{
		if (fault->rule.kind == VB_FAULT_DROP && vb_fault_strikes(fault, &occasion)) {
			vb_fault_announce(fault, "a packet is lost");
			lost = true;
		}
	}
	return lost;
}

const struct vb_fault_hooks vb_request_hooks = {
	.decide = decide,
	.awaits_events = awaits_events,
	.announce_failure = announce_failure,
	.announce_corruption = announce_corruption,
	.may_lose_packets = may_lose_packets,
	.loses_packet = loses_packet,
};
