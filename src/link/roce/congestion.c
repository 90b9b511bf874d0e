/* Keeps a window and a round-trip time for each peer host, and hands out turns in order. */
#include "link/roce/congestion.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/list.h"
#include "base/random.h"
#include "base/spin.h"
#include "fabric/layout.h"

enum {
	SMALLEST_WINDOW = 4,
	TURNS_PER_WINDOW = 4,
	/* A system call costs as much as several packets, so a small window has only two turns. */
	SHORT_TURN = 16,
	GROWTH_PER_WINDOW = 2,
	MOST_DOUBLINGS = 10,
};

/*
 * Waiting out the QP's timeout at each loss would cost most of the bandwidth, so we ask again after
 * about a round trip. Only the time that the QP's retries would have taken ends a connection.
 */
#define SHORTEST_TIMEOUT (250 * VB_MICROSECOND)
#define FIRST_ROUND_TRIP (500 * VB_MICROSECOND)
/* After this much silence every QP in line sends a packet, so that its own retries begin. */
#define LONGEST_SILENT_WAIT (100 * VB_MILLISECOND)

struct peer {
	struct vb_hash_entry entry;
	uint8_t source[16], destination[16];
	unsigned shares;
	struct vb_list line;

	uint32_t window, largest, growth;
	uint32_t portion;   /* of `largest`, that the host's other processes leave us */
	uint32_t in_flight; /* with the turns that have been given and not yet used */
	uint32_t recovery;  /* how much of it was sent before the window last shrank */
	vb_census own_census, *host_census;

	uint64_t round_trip, deviation;
	bool is_measured;
	unsigned doublings; /* of the timeout, until a round trip has been measured again */
	_Atomic uint64_t timeout;
	_Atomic uint64_t heard_at, answered_sent_at;
	_Atomic uint64_t scouted_at;
};

struct vb_share {
	/* First, since valgrind takes a block for possibly lost if all pointers are into its
	 * middle. */
	struct vb_list everywhere;
	struct peer *peer;
	uint32_t number;

	/* With the requester's lock. */
	uint32_t charged;
	uint64_t waiting_since; /* 0 unless it is in line, or has been called */
	uint16_t counted_in;

	/* With the lock here. It is in the line while it wants, and may be in `called` after. */
	struct vb_list node;
	uint32_t wanted, granted;
};

static struct vb_spinlock lock = VB_SPINLOCK(VB_RANK_WIRE_WINDOWS);
static struct vb_hash_table peers;
static struct vb_list called = VB_LIST_INIT(called);
/* Only shared memory points to them otherwise, and leak checkers do not look there. */
static struct vb_list all_shares = VB_LIST_INIT(all_shares);

_Atomic unsigned vb_called_count;

static uint64_t load(const _Atomic uint64_t *time)
{
	return atomic_load_explicit(time, memory_order_relaxed);
}

static void advance(_Atomic uint64_t *time, uint64_t to)
{
	atomic_store_explicit(time, VB_MAX(load(time), to), memory_order_relaxed);
}

static void count_called(int change)
{
	atomic_store_explicit(&vb_called_count, vb_called_count + (unsigned)change,
			      memory_order_relaxed);
}

static uint64_t key_of(const struct vb_route *route)
{
	uint64_t words[4], key = 0;

	memcpy(words, route->source, sizeof(route->source));
	memcpy(words + 2, route->destination, sizeof(route->destination));
	for (size_t i = 0; i < VB_COUNT(words); i++)
		key = vb_mix(key + words[i]);
	return key;
}

static struct peer *find_peer(const struct vb_route *route)
{
	for (struct vb_hash_entry *entry = vb_hash_find(&peers, key_of(route)); entry;
	     entry = vb_hash_find_next(entry)) {
		struct peer *peer = vb_container_of(entry, struct peer, entry);

		if (!memcmp(peer->source, route->source, sizeof(peer->source)) &&
		    !memcmp(peer->destination, route->destination, sizeof(peer->destination)))
			return peer;
	}
	return NULL;
}

static void set_timeout(struct peer *peer)
{
	uint64_t timeout = SHORTEST_TIMEOUT + 2 * peer->round_trip + 4 * peer->deviation;

	atomic_store_explicit(&peer->timeout,
			      VB_MIN(timeout << peer->doublings, VB_LONGEST_TIMEOUT),
			      memory_order_relaxed);
}

static struct peer *add_peer(const struct vb_route *route, const struct vb_outbox *outbox)
{
	struct peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return NULL;
	peer->entry.key = key_of(route);
	memcpy(peer->source, route->source, sizeof(peer->source));
	memcpy(peer->destination, route->destination, sizeof(peer->destination));
	vb_list_init(&peer->line);
	peer->window = peer->largest = peer->portion = outbox->send_window;
	peer->host_census =
		outbox->censuses ? &outbox->censuses[peer->entry.key % VB_WIRE_CENSUSES] : NULL;
	peer->round_trip = FIRST_ROUND_TRIP;
	peer->deviation = FIRST_ROUND_TRIP / 4;
	set_timeout(peer);
	vb_hash_add(&peers, &peer->entry);
	return peer;
}

struct vb_share *vb_share_open(const struct vb_route *route, uint32_t number,
			       const struct vb_outbox *outbox)
{
	struct vb_share *share = calloc(1, sizeof(*share));

	if (!share)
		return NULL;
	vb_spin_lock(&lock);

	struct peer *peer = find_peer(route);

	if (!peer)
		peer = add_peer(route, outbox);
	if (peer) {
		peer->shares++;
		*share = (struct vb_share){ .peer = peer, .number = number };
		vb_list_append(&all_shares, &share->everywhere);
	}
	vb_spin_unlock(&lock);
	if (peer)
		return share;
	free(share);
	return NULL;
}

static void discard(struct vb_share *share)
{
	vb_list_remove(&share->everywhere);
	if (!--share->peer->shares) {
		vb_hash_remove(&peers, &share->peer->entry);
		free(share->peer);
	}
	free(share);
}

void vb_share_close(struct vb_share *share)
{
	if (!share)
		return;
	vb_share_settle(share, 0, false);
	vb_spin_lock(&lock);
	discard(share);
	vb_spin_unlock(&lock);
}

static uint32_t window_of(const struct peer *peer)
{
	return VB_MIN(peer->window, peer->portion);
}

static uint32_t longest_turn(const struct peer *peer)
{
	uint32_t window = window_of(peer);
	uint32_t turn = VB_MAX(window / TURNS_PER_WINDOW, VB_MIN(window / 2, SHORT_TURN));

	return VB_MIN(turn, VB_BATCH_PACKETS);
}

/* The first in line waits until its whole turn fits, or turns would crumble into single packets. */
static void call_those_that_fit(struct peer *peer)
{
	while (!vb_list_empty(&peer->line)) {
		struct vb_share *first = vb_container_of(peer->line.next, struct vb_share, node);
		uint32_t turn = VB_MIN(first->wanted, longest_turn(peer));

		if (peer->in_flight + turn > window_of(peer))
			return;
		peer->in_flight += turn;
		first->granted = turn;
		vb_list_append(&called, vb_list_take(&peer->line));
		count_called(1);
	}
}

static void recharge(struct vb_share *share, uint32_t in_flight)
{
	struct peer *peer = share->peer;

	if (in_flight < share->charged)
		peer->recovery -= VB_MIN(peer->recovery, share->charged - in_flight);
	peer->in_flight += in_flight - share->charged;
	share->charged = in_flight;
}

/* Returns the turn that it had been given, if any, which it is now charged with. */
static uint32_t step_out(struct vb_share *share)
{
	uint32_t turn = share->granted;

	if (vb_list_linked(&share->node)) {
		vb_list_remove(&share->node);
		if (turn)
			count_called(-1);
	}
	share->charged += turn;
	share->granted = 0;
	share->waiting_since = 0;
	return turn;
}

static uint16_t tag_of(const struct peer *peer)
{
	return (uint16_t)(peer->entry.key >> 48);
}

static void find_portion(struct peer *peer, uint16_t period)
{
	uint64_t own = VB_MAX(vb_census_read(&peer->own_census, 0, period), 1);
	uint64_t all = VB_MAX(vb_census_read(peer->host_census, tag_of(peer), period), own);

	peer->portion = all == own ? peer->largest
				   : VB_MAX((uint32_t)(peer->largest * own / all), SMALLEST_WINDOW);
}

static void count_waiting(struct vb_share *share, uint16_t period)
{
	if (share->counted_in == period)
		return;
	share->counted_in = period;
	vb_census_count(&share->peer->own_census, 0, period);
	vb_census_count(share->peer->host_census, tag_of(share->peer), period);
}

/*
 * The window may be full of packets for QPs that are gone. One packet from a QP in line finds out,
 * and then ever more rarely, as the host may as well be waiting for a CPU.
 */
uint64_t vb_share_scouts_at(const struct vb_share *share)
{
	const struct peer *peer = share->peer;
	uint64_t heard_at = load(&peer->heard_at);
	uint64_t since = VB_MAX(share->waiting_since, heard_at);
	uint64_t scouted_at = load(&peer->scouted_at);
	uint64_t wait = 2 * load(&peer->timeout);

	if (scouted_at > since)
		wait = VB_MAX(wait, 2 * (scouted_at - since));
	return since + VB_MIN(wait, LONGEST_SILENT_WAIT);
}

uint32_t vb_share_take_turn(struct vb_share *share, uint32_t in_flight, uint32_t wanted,
			    uint64_t now)
{
	struct peer *peer = share->peer;
	uint16_t period = vb_census_period(now);
	uint32_t turn = 0;

	vb_spin_lock(&lock);
	recharge(share, in_flight);
	share->wanted = wanted;
	if (!share->waiting_since) {
		share->waiting_since = now;
		vb_list_append(&peer->line, &share->node);
		if (peer->host_census)
			find_portion(peer, period);
	}
	call_those_that_fit(peer);
	if (share->granted) {
		turn = step_out(share);
	} else if (!in_flight && now >= vb_share_scouts_at(share)) {
		step_out(share);
		advance(&peer->scouted_at, now);
		turn = 1;
	} else if (peer->host_census) {
		count_waiting(share, period);
	}
	vb_spin_unlock(&lock);
	return turn;
}

void vb_share_settle(struct vb_share *share, uint32_t in_flight, bool still_waits)
{
	if (share->charged == in_flight && (still_waits || !share->waiting_since))
		return;
	vb_spin_lock(&lock);
	if (!still_waits)
		step_out(share);
	recharge(share, in_flight);
	call_those_that_fit(share->peer);
	vb_spin_unlock(&lock);
}

/* As TCP does it (RFC 6298). */
static void measure(struct peer *peer, uint64_t sample)
{
	uint64_t error = VB_MAX(sample, peer->round_trip) - VB_MIN(sample, peer->round_trip);

	if (peer->is_measured) {
		peer->deviation = (3 * peer->deviation + error) / 4;
		peer->round_trip = (7 * peer->round_trip + sample) / 8;
	} else {
		peer->round_trip = VB_MAX(sample, peer->round_trip);
	}
	peer->is_measured = true;
	peer->doublings = 0;
}

void vb_share_note_progress(struct vb_share *share, const struct vb_progress_report *report,
			    uint64_t now)
{
	struct peer *peer = share->peer;

	vb_spin_lock(&lock);
	if (peer->window < peer->largest) {
		uint32_t growth = peer->growth + GROWTH_PER_WINDOW * report->packets;

		peer->growth = growth % peer->window;
		peer->window = VB_MIN(peer->window + growth / peer->window, peer->largest);
	}
	advance(&peer->heard_at, now);
	advance(&peer->answered_sent_at, report->sent_at);
	if (report->is_exact)
		measure(peer, VB_MIN(now - report->sent_at, VB_LONGEST_TIMEOUT));
	else
		peer->doublings = VB_MIN(peer->doublings + report->timeouts, MOST_DOUBLINGS);
	set_timeout(peer);
	vb_spin_unlock(&lock);
}

void vb_share_note_congestion(struct vb_share *share)
{
	struct peer *peer = share->peer;

	vb_spin_lock(&lock);
	if (!peer->recovery) {
		peer->window = VB_MAX(window_of(peer) * 3 / 4, SMALLEST_WINDOW);
		peer->recovery = peer->in_flight;
	}
	vb_spin_unlock(&lock);
}

uint64_t vb_share_timeout(const struct vb_share *share, unsigned timeouts)
{
	return VB_MIN(load(&share->peer->timeout) << VB_MIN(timeouts, MOST_DOUBLINGS),
		      VB_LONGEST_TIMEOUT);
}

bool vb_share_is_overtaken(const struct vb_share *share, uint64_t sent_at)
{
	return load(&share->peer->answered_sent_at) > sent_at;
}

uint64_t vb_share_heard_at(const struct vb_share *share)
{
	return load(&share->peer->heard_at);
}

uint32_t vb_congestion_next_called(void)
{
	uint32_t number = 0;

	if (!atomic_load_explicit(&vb_called_count, memory_order_relaxed))
		return 0;
	vb_spin_lock(&lock);
	if (!vb_list_empty(&called)) {
		number = vb_container_of(vb_list_take(&called), struct vb_share, node)->number;
		count_called(-1);
	}
	vb_spin_unlock(&lock);
	return number;
}

/* If a thread of the parent was changing the lists, their memory has to be left as it is. */
void vb_congestion_forget(void)
{
	if (!lock.held) {
		vb_list_for_each(node, &all_shares)
			discard(vb_container_of(node, struct vb_share, everywhere));
	}
	vb_spin_init(&lock, VB_RANK_WIRE_WINDOWS);
	peers = (struct vb_hash_table){ 0 };
	vb_list_init(&called);
	vb_list_init(&all_shares);
	vb_called_count = 0;
}
