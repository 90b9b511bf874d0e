/* Keeps a record for each peer process, and frees it once the peer is dead or long unused. */
#include "memory/peers.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/mutex.h"
#include "fabric/numbers.h"
#include "fabric/service.h"
#include "memory/threads.h"

static void sweep(struct vb_timer *timer);

static struct vb_mutex peers_mutex = VB_MUTEX(VB_RANK_PEERS);
static struct vb_peer *by_slot[VB_MAX_PROCESSES];
static struct vb_list peers = VB_LIST_INIT(peers);
static struct vb_list leaving = VB_LIST_INIT(leaving); /* unlisted, but perhaps still in use */
static size_t known_count;
static struct vb_timer sweeper = { .fire = sweep };

void vb_peers_lock(void)
{
	vb_mutex_lock(&peers_mutex);
}

void vb_peers_unlock(void)
{
	vb_mutex_unlock(&peers_mutex);
}

static struct vb_peer *peer_of(struct vb_list *node)
{
	return vb_container_of(node, struct vb_peer, node);
}

static void prune_adoptions(struct vb_peer *peer)
{
	size_t kept = 0;

	for (size_t i = 0; i < peer->adoption_count; i++) {
		if (vb_number_entry(VB_TABLE_KEY, peer->adoptions[i].number) ==
		    peer->adoptions[i].entry)
			peer->adoptions[kept++] = peer->adoptions[i];
	}
	peer->adoption_count = kept;
}

static bool make_room_to_adopt(struct vb_peer *peer)
{
	prune_adoptions(peer);
	if (peer->adoption_count * 2 < peer->adoption_room)
		return true;

	size_t room = VB_MAX(peer->adoption_room * 2, 8);
	struct vb_adoption *larger = realloc(peer->adoptions, room * sizeof(*larger));

	if (!larger)
		return false;
	peer->adoptions = larger;
	peer->adoption_room = room;
	return true;
}

bool vb_peer_adopt(struct vb_peer *peer, uint32_t key_number)
{
	uint64_t entry = vb_number_entry(VB_TABLE_KEY, key_number);

	if (!entry)
		return true;
	if (peer->adoption_count == peer->adoption_room && !make_room_to_adopt(peer))
		return false;
	peer->adoptions[peer->adoption_count++] = (struct vb_adoption){ key_number, entry };
	return true;
}

static bool is_finished(struct vb_peer *peer)
{
	if (vb_process_alive(peer->id))
		return false;
	prune_adoptions(peer);
	return !peer->adoption_count;
}

static void request_sweep(void)
{
	vb_list_for_each(node, &peers) {
		if (is_finished(peer_of(node))) {
			vb_timer_arm(&sweeper, 0);
			return;
		}
	}
}

void vb_memory_sweep(void)
{
	vb_peers_lock();
	request_sweep();
	vb_peers_unlock();
}

struct vb_peer *vb_peer_get(vb_pid id)
{
	struct vb_peer **first = &by_slot[VB_PID_SLOT(id)], *peer = *first;

	while (peer && peer->id != id)
		peer = peer->same_slot;
	if (peer || !(peer = malloc(sizeof(*peer))))
		return peer;
	request_sweep();
	*peer = (struct vb_peer){ .same_slot = *first, .id = id };
	*first = peer;
	vb_list_append(&peers, &peer->node);
	return peer;
}

/* Each known peer takes two descriptors, and half of the limit is left to the program. */
static size_t most_known(void)
{
	struct rlimit descriptors;

	return getrlimit(RLIMIT_NOFILE, &descriptors) ? SIZE_MAX
						      : VB_MAX(descriptors.rlim_cur / 4, 2);
}

void vb_peer_know(struct vb_peer *peer)
{
	if (peer->known)
		return;
	peer->known = true;
	vb_list_remove(&peer->node);
	vb_list_append(&peers, &peer->node);
	if (++known_count > most_known())
		vb_timer_arm(&sweeper, 0);
}

static void unlist(struct vb_peer *peer)
{
	struct vb_peer **link = &by_slot[VB_PID_SLOT(peer->id)];

	while (*link != peer)
		link = &(*link)->same_slot;
	*link = peer->same_slot;
	known_count -= peer->known;
	vb_views_withdraw(peer->views);
	vb_list_remove(&peer->node);
	vb_list_append(&leaving, &peer->node);
}

static void free_leaving(bool forked)
{
	for (struct vb_list *node; (node = vb_list_take(&leaving));) {
		struct vb_peer *peer = peer_of(node);

		vb_views_free(peer->views, forked);
		vb_descriptor_close(&peer->descriptors.memory);
		vb_descriptor_close(&peer->descriptors.pool);
		free(peer->adoptions);
		free(peer);
	}
}

/* Drops the oldest peers' descriptors. We ask for them again when they are next needed. */
static void unlist_oldest(void)
{
	size_t most = most_known();

	vb_list_for_each(node, &peers) {
		struct vb_peer *peer = peer_of(node);

		/* Keep the newest, because the request that asked for it has not run yet. */
		if (known_count <= most || node == peers.previous)
			break;
		prune_adoptions(peer);
		if (peer->known && !peer->adoption_count)
			unlist(peer);
	}
}

static void sweep(struct vb_timer *timer)
{
	vb_peers_lock();
	vb_list_for_each(node, &peers) {
		if (is_finished(peer_of(node)))
			unlist(peer_of(node));
	}
	unlist_oldest();
	vb_peers_unlock();
	if (!vb_threads_leave_guards()) {
		vb_timer_arm(timer, vb_now() + 100 * VB_MILLISECOND);
		return;
	}
	vb_peers_lock();
	free_leaving(false);
	vb_peers_unlock();
}

void vb_peers_forget(bool forked)
{
	vb_list_for_each(node, &peers)
		unlist(peer_of(node));
	free_leaving(forked);
}

static struct vb_descriptor take_memory_descriptor(struct vb_list *list)
{
	vb_list_for_each(node, list) {
		struct vb_descriptor *memory = &peer_of(node)->descriptors.memory, taken = *memory;

		*memory = (struct vb_descriptor){ 0 };
		if (vb_descriptor_is_set(taken))
			return taken;
	}
	return (struct vb_descriptor){ 0 };
}

void vb_peers_close_memories(void)
{
	for (;;) {
		vb_peers_lock();

		struct vb_descriptor taken = take_memory_descriptor(&peers);

		if (!vb_descriptor_is_set(taken))
			taken = take_memory_descriptor(&leaving);
		vb_peers_unlock();
		if (!vb_descriptor_is_set(taken))
			return;
		/* A thread that is in the middle of a request has a copy of the handle. */
		while (!vb_threads_leave_guards())
			;
		vb_descriptor_close(&taken);
	}
}
