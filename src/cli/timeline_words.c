/* What a trace, and the report of a timeout, call each event. */
#include <string.h>

#include "cli/timeline.h"
#include "transport/words.h"

const char *vb_moment_category(const struct vb_moment *moment)
{
	static const char *const categories[VB_TRACE_KINDS] = {
		[VB_TRACE_POST] = "post",
		[VB_TRACE_POST_RECEIVE] = "post_receive",
		[VB_TRACE_REFUSED] = "refusal",
		[VB_TRACE_RECEIVES_REFUSED] = "refusal",
		[VB_TRACE_COMPLETION] = "completion",
		[VB_TRACE_CREATE_QP] = "state",
		[VB_TRACE_STATE] = "state",
		[VB_TRACE_DESTROY_QP] = "state",
		[VB_TRACE_FINISHED] = "delivery",
		[VB_TRACE_ARRIVAL] = "receive",
		[VB_TRACE_WAIT] = "wait",
		[VB_TRACE_REGISTER] = "registration",
		[VB_TRACE_DEREGISTER] = "registration",
		[VB_TRACE_CQ_EVENT] = "event",
		[VB_TRACE_ASYNC_EVENT] = "event",
		[VB_TRACE_CM_EVENT] = "cm",
		[VB_TRACE_FAULT] = "fault",
		[VB_TRACE_FINDING] = "finding",
	};

	if (moment->is_refused)
		return "refusal";
	return moment->event->flags & VB_TRACE_LOST ? "failure" : categories[moment->event->kind];
}

bool vb_moment_is_of_request(const struct vb_moment *moment)
{
	enum vb_trace_kind kind = moment->event->kind;

	return kind == VB_TRACE_POST || kind == VB_TRACE_POST_RECEIVE ||
	       kind == VB_TRACE_COMPLETION || kind == VB_TRACE_FINISHED || kind == VB_TRACE_ARRIVAL;
}

static void say_finished(struct vb_phrase *phrase, const struct vb_trace_event *event)
{
	vb_say(phrase, "%s ", vb_word_for_opcode(event->code));
	if (event->status)
		vb_say(phrase, "failed: %s", vb_word_for_status(event->status));
	else
		vb_say(phrase, event->flags & VB_TRACE_LOST ? "lost" : "done");
}

void vb_say_moment(struct vb_phrase *phrase, const struct vb_moment *moment)
{
	const struct vb_trace_event *event = moment->event;

	switch (event->kind) {
	case VB_TRACE_POST:
		vb_say(phrase, "post %s", vb_word_for_opcode(event->code));
		break;
	case VB_TRACE_POST_RECEIVE:
		vb_say(phrase, event->qpn ? "post receive" : "post SRQ receive");
		break;
	case VB_TRACE_REFUSED:
	case VB_TRACE_RECEIVES_REFUSED:
		vb_say(phrase, "post refused: %s", strerror(event->status));
		break;
	case VB_TRACE_COMPLETION:
		vb_say(phrase, "poll %s",
		       event->status		   ? vb_word_for_status(event->status)
		       : event->code & IBV_WC_RECV ? "receive"
						   : "send");
		break;
	case VB_TRACE_CREATE_QP:
		vb_say(phrase, "create");
		break;
	case VB_TRACE_STATE:
		vb_say(phrase, "to %s", vb_word_for_state(event->code));
		break;
	case VB_TRACE_DESTROY_QP:
		vb_say(phrase, "destroy");
		break;
	case VB_TRACE_FINISHED:
		say_finished(phrase, event);
		break;
	case VB_TRACE_ARRIVAL:
		vb_say(phrase, "receive");
		break;
	case VB_TRACE_WAIT:
		vb_say(phrase, "wait for %s",
		       event->flags & VB_TRACE_NO_RECEIVE ? "a receive" : "an answer");
		break;
	case VB_TRACE_REGISTER:
	case VB_TRACE_DEREGISTER:
		vb_say(phrase, event->kind == VB_TRACE_REGISTER ? "register" : "deregister");
		break;
	case VB_TRACE_CQ_EVENT:
		vb_say(phrase, "completion event");
		break;
	default:
		vb_say(phrase, "%s", (const char *)(event + 1));
	}
}
