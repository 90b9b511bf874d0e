/* Finds ids by their numbers, repeats unanswered messages, and notices peers that die. */
#include "cm/exchange.h"

#include "base/clock.h"
#include "cm/protocol.h"

enum {
	SERIAL_MASK = (1 << VB_CM_ID_SERIAL_BITS) - 1
};

/* How often timeouts, and the lives of peer processes, are looked at. */
#define TICK (200 * VB_MILLISECOND)
#define POSTPONEMENT (50 * VB_MILLISECOND)

static void tick(struct vb_timer *timer);
static void repeat_postponed(struct vb_timer *timer);

/* Only passive ids are found by their peer's number, which several peers may have chosen. */
static struct vb_hash_table by_own_id, by_peer_id, by_peer_qp;
static struct vb_list timed = VB_LIST_INIT(timed);
static struct vb_timer ticker = { .fire = tick };
static struct vb_list postponed = VB_LIST_INIT(postponed);
static struct vb_timer repeater = { .fire = repeat_postponed };

/* The ids whose peer is another process of this fabric, by that process's slot. */
static struct watch {
	vb_pid process;
	struct vb_list ids;
} watches[VB_MAX_PROCESSES];
static uint32_t watch_count;

static bool is_from(const struct vb_id *id, const struct vb_cm_peer *sender)
{
	return sender->process ? !id->peer.process || id->peer.process == sender->process
			       : !memcmp(id->peer.gid, sender->gid, sizeof(sender->gid));
}

struct vb_id *vb_exchange_find(uint32_t own_id, const struct vb_cm_peer *sender)
{
	struct vb_hash_entry *entry = vb_hash_find(&by_own_id, own_id);
	struct vb_id *id = entry ? vb_container_of(entry, struct vb_id, by_own_id) : NULL;

	return id && is_from(id, sender) ? id : NULL;
}

struct vb_id *vb_exchange_find_passive(uint32_t peer_id, const struct vb_cm_peer *sender)
{
	for (struct vb_hash_entry *entry = vb_hash_find(&by_peer_id, peer_id); entry;
	     entry = vb_hash_find_next(entry)) {
		struct vb_id *id = vb_container_of(entry, struct vb_id, by_peer_id);

		if (is_from(id, sender))
			return id;
	}
	return NULL;
}

void vb_exchange_register(struct vb_id *id)
{
	static uint32_t serial;
	uint32_t prefix = VB_PID_SLOT(verbena_cm.self()) << VB_CM_ID_SERIAL_BITS;

	/* A random start, so that a late message for the slot's last process finds nothing. */
	if (!serial)
		serial = (uint32_t)verbena_cm.random();
	do
		id->own_id = prefix | (serial++ & SERIAL_MASK);
	while (!id->own_id || vb_hash_find(&by_own_id, id->own_id));
	id->by_own_id.key = id->own_id;
	vb_hash_add(&by_own_id, &id->by_own_id);
	if (id->passive) {
		id->by_peer_id.key = id->peer_id;
		vb_hash_add(&by_peer_id, &id->by_peer_id);
	}
}

struct vb_id *vb_exchange_claim_peer_qp(struct vb_id *id)
{
	id->by_peer_qp.key = id->terms.peer_guid ^ (uint64_t)id->terms.peer_qpn << 32;
	for (struct vb_hash_entry *entry = vb_hash_find(&by_peer_qp, id->by_peer_qp.key); entry;
	     entry = vb_hash_find_next(entry)) {
		struct vb_id *other = vb_container_of(entry, struct vb_id, by_peer_qp);

		/* A kernel would have ended a dead process's connections by now. */
		if (other->terms.peer_qpn == id->terms.peer_qpn &&
		    other->peer.host == id->peer.host &&
		    !memcmp(other->peer.gid, id->peer.gid, sizeof(id->peer.gid)) &&
		    (!other->peer.process || verbena_cm.process_alive(other->peer.process)))
			return other;
	}
	vb_hash_add(&by_peer_qp, &id->by_peer_qp);
	return NULL;
}

static void unlink_node(struct vb_list *node)
{
	if (vb_list_linked(node))
		vb_list_remove(node);
}

void vb_exchange_forget(struct vb_id *id)
{
	unlink_node(&id->timed_node);
	unlink_node(&id->watched_node);
	vb_hash_remove(&by_peer_qp, &id->by_peer_qp);
	if (!id->own_id)
		return;
	vb_hash_remove(&by_own_id, &id->by_own_id);
	vb_hash_remove(&by_peer_id, &id->by_peer_id);
	id->own_id = 0;
}

static void forget_entry(struct vb_hash_entry *entry)
{
	vb_exchange_forget(vb_container_of(entry, struct vb_id, by_own_id));
}

void vb_exchange_forget_all(void)
{
	vb_hash_clear(&by_own_id, forget_entry);
}

void vb_exchange_forget_peers(void)
{
	while (watch_count)
		watches[--watch_count].process = 0;
}

/* No word of it crosses a partition, and a node that loses its power sends none. */
static void report_peer_death(struct watch *watch)
{
	struct vb_list unaware = VB_LIST_INIT(unaware);

	for (struct vb_list *node; watch->process && (node = vb_list_take(&watch->ids));) {
		struct vb_id *id = vb_container_of(node, struct vb_id, watched_node);

		if (verbena_cm.hears_of_death(&id->peer, id->watched_since))
			vb_protocol_peer_died(id);
		else
			vb_list_append(&unaware, node);
	}
	if (vb_list_empty(&unaware))
		watch->process = 0;
	for (struct vb_list *node; (node = vb_list_take(&unaware));)
		vb_list_append(&watch->ids, node);
}

static void watch_peer(struct vb_id *id)
{
	struct watch *watch = &watches[VB_PID_SLOT(id->peer.process)];

	if (!id->peer.process || id->peer.process == id->owner || vb_list_linked(&id->watched_node))
		return;
	if (!id->watched_since)
		id->watched_since = vb_now();
	/* Ids grow with each generation: the older process is the dead one. */
	if (watch->process < id->peer.process) {
		report_peer_death(watch);
		while (watch->process && vb_list_take(&watch->ids))
			;
		watch->process = id->peer.process;
		vb_list_init(&watch->ids);
	} else if (watch->process != id->peer.process) {
		if (verbena_cm.hears_of_death(&id->peer, id->watched_since))
			vb_protocol_peer_died(id);
		return;
	}
	watch_count = VB_MAX(watch_count, VB_PID_SLOT(id->peer.process) + 1);
	vb_list_append(&watch->ids, &id->watched_node);
}

static void start_timing(struct vb_id *id, unsigned retries)
{
	id->retries_left = retries;
	id->extended = false;
	id->due = vb_now() + vb_cm_duration(VB_CM_RESPONSE_TIMEOUT);
	vb_list_append(&timed, &id->timed_node);
}

static void enter(struct vb_id *id, enum vb_id_state state, bool asking)
{
	id->state = state;
	if (state >= VB_ID_TIMEWAIT)
		vb_hash_remove(&by_peer_qp, &id->by_peer_qp);
	unlink_node(&id->timed_node);
	if (asking || state == VB_ID_TIMEWAIT)
		start_timing(id, asking ? VB_CM_RETRIES : 0);
	verbena_cm.timer_arm(&ticker, vb_now() + TICK);
	if (state >= VB_ID_REQ_SENT && state <= VB_ID_DREQ_SENT)
		watch_peer(id);
	else
		unlink_node(&id->watched_node);
}

void vb_exchange_enter(struct vb_id *id, enum vb_id_state state)
{
	enter(id, state, false);
}

void vb_exchange_tell(struct vb_id *id, enum vb_id_state state)
{
	verbena_cm.send(&id->peer, &id->last_sent);
	enter(id, state, false);
}

void vb_exchange_ask(struct vb_id *id, enum vb_id_state state)
{
	verbena_cm.send(&id->peer, &id->last_sent);
	enter(id, state, true);
}

void vb_exchange_extend(struct vb_id *id, unsigned timeout)
{
	/* We keep asking at the usual pace: the answer may be lost, and is only repeated then. */
	if (!id->extended && timeout > VB_CM_RESPONSE_TIMEOUT)
		id->retries_left = (id->retries_left + 1) << (timeout - VB_CM_RESPONSE_TIMEOUT);
	id->extended = true;
}

bool vb_exchange_repeat_soon(struct vb_id *id, unsigned most)
{
	if (id->state != VB_ID_REQ_SENT || id->postponements >= most)
		return false;
	id->postponements++;
	id->due = vb_now() + POSTPONEMENT;
	unlink_node(&id->timed_node);
	vb_list_append(&postponed, &id->timed_node);
	verbena_cm.timer_arm(&repeater, id->due);
	return true;
}

bool vb_exchange_postpone(struct vb_id *id)
{
	return !id->peer.process && vb_exchange_repeat_soon(id, 1);
}

static void repeat_postponed(struct vb_timer *timer)
{
	vb_cm_lock();
	while (!vb_list_empty(&postponed)) {
		struct vb_id *id = vb_container_of(postponed.next, struct vb_id, timed_node);

		if (id->due > vb_now()) {
			verbena_cm.timer_arm(timer, id->due);
			break;
		}
		vb_exchange_ask(id, VB_ID_REQ_SENT);
	}
	vb_cm_unlock();
}

void vb_mad_begin(struct vb_mad *mad, enum vb_mad_kind kind, uint64_t transaction,
		  uint32_t sender_id, uint32_t receiver_id)
{
	memset(mad, 0, sizeof(*mad));
	vb_mad_set(mad, VB_MAD_METHOD, VB_MAD_CM_SEND);
	vb_mad_set(mad, VB_MAD_TRANSACTION, transaction);
	vb_mad_set(mad, VB_MAD_KIND, kind);
	vb_mad_set(mad, VB_CM_SENDER_ID, sender_id);
	vb_mad_set(mad, VB_CM_RECEIVER_ID, receiver_id);
}

struct vb_mad *vb_exchange_begin(struct vb_id *id, enum vb_mad_kind kind)
{
	if (kind == VB_MAD_REQ || kind == VB_MAD_SIDR_REQ || kind == VB_MAD_DREQ)
		id->transaction = (uint64_t)kind << 32 | id->own_id;
	if (kind == VB_MAD_SIDR_REP)
		vb_mad_begin(&id->last_sent, kind, id->transaction, id->peer_id, 0);
	else
		vb_mad_begin(&id->last_sent, kind, id->transaction, id->own_id, id->peer_id);
	return &id->last_sent;
}

static void expire(struct vb_id *id, uint64_t now)
{
	if (!id->retries_left) {
		vb_list_remove(&id->timed_node);
		vb_protocol_timed_out(id);
		return;
	}
	id->retries_left--;
	id->due = now + vb_cm_duration(VB_CM_RESPONSE_TIMEOUT);
	verbena_cm.send(&id->peer, &id->last_sent);
}

/*
 * A dead peer's last messages may still be in our mailbox, so its death is reported one tick late.
 */
static bool check_peer(struct watch *watch)
{
	static bool dying[VB_MAX_PROCESSES];
	bool *seen_dead = &dying[watch - watches];

	if (!watch->process || vb_list_empty(&watch->ids))
		return false;

	bool dead = !verbena_cm.process_alive(watch->process);

	if (dead && *seen_dead)
		report_peer_death(watch);
	*seen_dead = dead && !*seen_dead;
	return true;
}

static void tick(struct vb_timer *timer)
{
	bool watching = false;

	vb_cm_lock();

	uint64_t now = vb_now();

	vb_list_for_each(node, &timed) {
		struct vb_id *id = vb_container_of(node, struct vb_id, timed_node);

		if (id->due <= now)
			expire(id, now);
	}
	for (uint32_t slot = 0; slot < watch_count; slot++)
		watching |= check_peer(&watches[slot]);
	if (watching || !vb_list_empty(&timed))
		verbena_cm.timer_arm(timer, now + TICK);
	vb_cm_unlock();
}
