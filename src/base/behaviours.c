/* Describes each behaviour of a hostile card, and reads a list of them. */
#include "base/behaviours.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/phrase.h"

const struct vb_behaviour_info vb_behaviours[VB_BEHAVIOURS] = {
	[VB_JUNK_FIELDS] = { .name = "junk-fields",
			     "The fields of a completion that are undefined hold junk.",
			     "After an error only wr_id, status, qp_num and vendor_err are valid. "
			     "Otherwise the opcode, the flags and the QP's type say which fields "
			     "are.",
			     "Test status first, and tell requests apart by wr_id." },
	[VB_STALE_PAGES] = { .name = "stale-pages",
			     "An MR no longer shows the program's memory once that was given back.",
			     "An MR pins the pages that it was registered with. It does not follow "
			     "their address after free, munmap or MADV_DONTNEED.",
			     "Deregister before the memory is given back, or have the registration "
			     "cache drop it." },
	[VB_FULL_TIMERS] = { .name = "full-timers",
			     "RNR and retry timers take their full time.",
			     "A request is tried again only when its timer ends. A min_rnr_timer "
			     "of 0 means 655 ms.",
			     "Post receives before the peer can send, and set min_rnr_timer to a "
			     "small code such as 12." },
	[VB_SHORT_POLL] = { .name = "short-poll",
			    "A poll returns fewer completions than there are.",
			    "Completions reach a CQ one by one, so a poll that returns few says "
			    "nothing of the rest.",
			    "Poll until the completions that you need have come, or until a poll "
			    "returns none." },
	[VB_SLOW_FLUSH] = { .name = "slow-flush",
			    "The requests of a failed QP are flushed some time later.",
			    "Moving a QP to ERR only starts the flush.",
			    "Poll until every outstanding request has completed." },
	[VB_ARM_RACE] = { .name = "arm-race",
			  "A completion comes between a poll and the arming of its CQ.",
			  "Only a completion that is added after ibv_req_notify_cq raises an "
			  "event.",
			  "After arming the CQ, poll it once more before you sleep." },
	[VB_EMPTY_EVENT] = { .name = "empty-event",
			     "A completion event finds its CQ empty.",
			     "A poll after the arming can take the completion that raises the "
			     "event.",
			     "Take an empty poll after an event as normal: arm the CQ and wait "
			     "again." },
	[VB_EARLY_DATA] = { .name = "early-data",
			    "Data arrives before RDMA_CM_EVENT_ESTABLISHED.",
			    "The side that connects may send once it has the reply, before the "
			    "side that accepted has heard so.",
			    "Be ready for completions before you call rdma_accept." },
	[VB_DISCONNECT_ORDER] = { .name = "disconnect-order",
				  "RDMA_CM_EVENT_DISCONNECTED comes before or after the last "
				  "completions.",
				  "Nothing orders the connection manager's events with a CQ.",
				  "After DISCONNECTED, poll until every outstanding request has "
				  "completed." },
	[VB_REPLY_FIRST] = { .name = "reply-first",
			     "A send completes late, even after the reply to it.",
			     "Nothing orders the completions of a send queue with those of a "
			     "receive queue, even on one CQ.",
			     "Tell completions apart by wr_id, and keep a request until its own "
			     "has come." },
	[VB_RELAXED_ORDER] = { .name = "relaxed-order",
			       "Bytes land in any order in an MR with IBV_ACCESS_RELAXED_ORDERING.",
			       "With relaxed ordering, only a completion says that the bytes "
			       "before it have landed.",
			       "Wait for the completion of a SEND or a WRITE with immediate, or "
			       "register the memory without the flag." },
	[VB_LATE_ANSWER] = { .name = "late-answer",
			     "The result of a READ or an atomic is stored late.",
			     "The buffer of a READ or an atomic is undefined until its completion.",
			     "Wait for the completion before you use the result." },
	[VB_LATE_LANDING] = { .name = "late-landing",
			      "A request arrives late, and its bytes land in pieces.",
			      "A post only starts a request. Until it completes, any part of it "
			      "may be still to come.",
			      "Wait for the completion before you tell the peer, or send the flag "
			      "after the data on the same QP." },
	[VB_LATE_FETCH] = { .name = "late-fetch",
			    "A buffer is read at any time between the post and the completion.",
			    "Unless it is inline, a buffer is the card's until its request, or a "
			    "later one on that queue, has completed.",
			    "Wait for the completion before you change the buffer, or send it "
			    "inline." },
	[VB_PASS_READ] = { .name = "pass-read",
			   "A later request passes a READ or an atomic.",
			   "Only a request with IBV_SEND_FENCE waits for the READs and atomics "
			   "before it.",
			   "Set IBV_SEND_FENCE on the later request, or wait for the completion "
			   "first." },
	[VB_QP_ORDER] = { .name = "qp-order",
			  "The requests of different QPs pass one another.",
			  "Requests are ordered only within one QP, even to one peer and on one "
			  "CQ.",
			  "Post both on one QP, or wait for the first to complete before you post "
			  "the second." },
	[VB_CUT_OFF] = { .name = "cut-off",
			 "Moving a QP to ERR, destroying it or deregistering cuts off work in "
			 "flight.",
			 "No verb waits for outstanding requests. Their QP and MRs must last until "
			 "they complete.",
			 "Wait for the completions before you stop the QP or deregister." },
	[VB_EARLY_COMPLETION] = { .name = "early-completion",
				  "A WRITE completes before the target's CPU can see its bytes.",
				  "A WRITE's completion says that the target's card has the bytes, "
				  "not that its memory has.",
				  "Follow the WRITE with a READ or a SEND on the same QP, and wait "
				  "for that.",
				  .must_be_named = true },
};

const char *const vb_subject_kinds[VB_SUBJECT_KINDS] = { "qp", "cq", "mr", "cm", "wire" };

static uint32_t usual_behaviours(void)
{
	uint32_t bits = 0;

	for (int i = 0; i < VB_BEHAVIOURS; i++)
		bits |= vb_behaviours[i].must_be_named ? 0 : vb_behaviour_bit(i);
	return bits;
}

static bool skip(const char **text, const char *prefix)
{
	bool found = !strncmp(*text, prefix, strlen(prefix));

	*text += found ? strlen(prefix) : 0;
	return found;
}

static bool read_count(const char **text, uint64_t most, uint64_t *count)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	errno = 0;
	*count = strtoull(*text, &end, 10);
	*text = end;
	return !errno && *count && *count <= most;
}

static bool read_range(const char *text, struct vb_subject_range *range)
{
	uint64_t queue;

	if (strspn(text, "0123456789abcdef") != 4)
		return false;
	*range = (struct vb_subject_range){ .process = (uint16_t)strtoul(text, NULL, 16),
					    .last = UINT64_MAX };
	text += 4;
	if (!skip(&text, ":"))
		return !*text;
	while (range->kind < VB_SUBJECT_KINDS && !skip(&text, vb_subject_kinds[range->kind]))
		range->kind++;
	if (range->kind == VB_SUBJECT_KINDS || !read_count(&text, UINT32_MAX, &queue))
		return false;
	range->queue = (uint32_t)queue;
	if (!skip(&text, ":"))
		return !*text;
	if (!read_count(&text, UINT64_MAX, &range->first))
		return false;
	range->last = range->first;
	return (!skip(&text, "-") || read_count(&text, UINT64_MAX, &range->last)) && !*text &&
	       range->first <= range->last;
}

static bool add_range(struct vb_hostile_list *list, const char *item, struct vb_error *error)
{
	struct vb_subject_range *more =
		reallocarray(list->ranges, list->range_count + 1, sizeof(*more));

	if (!more)
		return vb_fail(error, ENOMEM, "out of memory");
	list->ranges = more;
	return read_range(item + 1, &more[list->range_count++]) ||
	       vb_fail(error, EINVAL,
		       "'%.60s' is not @PROCESS[:QUEUE[:FIRST[-LAST]]], as in @3fa2:qp1:5-9", item);
}

static bool add_behaviour(uint32_t *bits, const char *name, struct vb_error *error)
{
	struct vb_phrase names = { 0 };

	if (!strcmp(name, "all")) {
		*bits |= usual_behaviours();
		return true;
	}
	for (int i = 0; i < VB_BEHAVIOURS; i++) {
		if (!strcmp(name, vb_behaviours[i].name)) {
			*bits |= vb_behaviour_bit(i);
			return true;
		}
		vb_say(&names, ", %s", vb_behaviours[i].name);
	}
	return vb_fail(error, EINVAL, "'%.60s' is not one of all%s", name, names.text);
}

bool vb_hostile_list_parse(struct vb_hostile_list *list, const char *text, struct vb_error *error)
{
	char *items = strdup(text);
	bool is_valid = items || vb_fail(error, ENOMEM, "out of memory");
	uint32_t named = 0, excluded = 0;

	*list = (struct vb_hostile_list){ 0 };
	for (char *rest = items; is_valid && rest;) {
		const char *item = strsep(&rest, ",");

		if (*item == '@')
			is_valid = add_range(list, item, error);
		else if (skip(&item, "no-"))
			is_valid = add_behaviour(&excluded, item, error);
		else
			is_valid = add_behaviour(&named, item, error);
	}
	free(items);
	list->behaviours = (named ? named : usual_behaviours()) & ~excluded;
	if (!is_valid) {
		free(list->ranges);
		*list = (struct vb_hostile_list){ 0 };
	}
	return is_valid;
}
