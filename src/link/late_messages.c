/* Delays the messages that raise ESTABLISHED and DISCONNECTED, so that data can pass them. */
#include "link/late_messages.h"

#include "base/clock.h"
#include "base/journal.h"
#include "fabric/service.h"

/* Far less than the connection manager waits before it believes that a peer has died. */
#define SHORTEST_DELAY (2 * VB_MILLISECOND)
#define LONGEST_DELAY (8 * VB_MILLISECOND)

enum {
	MOST_HELD = 64
};

static void release_due(struct vb_timer *timer);

static struct held {
	struct vb_cm_message message;
	uint64_t due;
} ring[MOST_HELD];
static unsigned head, tail;
static uint64_t candidates;
static vb_cm_receiver *receiver;
static struct vb_timer release_timer = { .fire = release_due };

static void release_oldest(void)
{
	const struct vb_cm_message *message = &ring[head++ % MOST_HELD].message;

	receiver(&message->sender, &message->mad);
}

static void release_due(struct vb_timer *timer)
{
	while (head != tail && ring[head % MOST_HELD].due <= vb_now())
		release_oldest();
	if (head != tail)
		vb_timer_arm(timer, ring[head % MOST_HELD].due);
}

static uint64_t delay_of(const struct vb_mad *mad)
{
	enum vb_mad_kind kind = vb_mad_get(mad, VB_MAD_KIND);

	if (kind != VB_MAD_RTU && kind != VB_MAD_DREQ && kind != VB_MAD_DREP)
		return 0;

	enum vb_behaviour behaviour = kind == VB_MAD_RTU ? VB_EARLY_DATA : VB_DISCONNECT_ORDER;
	const struct vb_subject subject = vb_subject_of(VB_SUBJECT_CM, 1, ++candidates);
	uint64_t draw = vb_subject_draw(&subject, behaviour);

	/* A disconnection that comes at once passes the completions that are late. */
	if (!vb_subject_is_struck(&subject, behaviour) || (kind != VB_MAD_RTU && draw % 2))
		return 0;
	vb_journal_decision(&subject, behaviour, false,
			    kind == VB_MAD_RTU ? "brings ESTABLISHED, and is held back"
					       : "brings DISCONNECTED, and is held back");
	return SHORTEST_DELAY + (draw >> 1) % (LONGEST_DELAY - SHORTEST_DELAY);
}

void vb_late_messages_pass_on(vb_cm_receiver *receive, const struct vb_cm_message *message)
{
	uint64_t delay = vb_hostile_behaviours ? delay_of(&message->mad) : 0;

	if (!delay && head == tail) {
		receive(&message->sender, &message->mad);
		return;
	}
	receiver = receive;
	if (tail - head == MOST_HELD)
		release_oldest();
	ring[tail++ % MOST_HELD] = (struct held){ *message, vb_now() + delay };
	release_due(&release_timer);
}

void vb_late_messages_forget(void)
{
	head = tail = 0;
}
