/* What this process holds of other processes: their descriptors, and views of their pools. */
#pragma once

#include "base/descriptor.h"
#include "base/list.h"
#include "memory/region.h"

/* Either may be none. */
struct vb_descriptors {
	struct vb_descriptor memory; /* its /proc/self/mem, if it is of our own user */
	struct vb_descriptor pool;
};

/* An imported key. Its record may not be read: the arena can go at any time. */
struct vb_adoption {
	uint32_t number;
	uint64_t entry; /* in the table of keys, for as long as it lasts */
};

struct vb_peer {
	struct vb_list node;
	struct vb_peer *same_slot; /* an older process, kept for its pool */
	vb_pid id;
	bool introduced;	  /* our descriptors are on their way to it */
	bool known;		  /* `descriptors` is its answer */
	atomic_bool out_of_reach; /* of process_vm_readv() and process_vm_writev() */
	atomic_bool is_silent;	  /* it did not answer the last time that it was asked to copy */
	struct vb_descriptors descriptors;
	uint64_t asked_at;
	struct vb_views *views;
	struct vb_adoption *adoptions;
	size_t adoption_count, adoption_room;
};

void vb_peers_lock(void);
void vb_peers_unlock(void);

/*
 * Under the lock. Finds or adds the record; NULL without memory. A thread that holds a guard may go
 * on using it, and its descriptors, after the lock.
 */
struct vb_peer *vb_peer_get(vb_pid id);

/* Under the lock, once its descriptors have come. If there are many, older ones are let go. */
void vb_peer_know(struct vb_peer *peer);

/* Under the lock. Keeps the peer's pool for as long as the key lasts. */
bool vb_peer_adopt(struct vb_peer *peer, uint32_t key_number);

/* Under the lock, when nobody else uses them. A forked child has inherited none of the views. */
void vb_peers_forget(bool forked);

/* Closes every peer's /proc/self/mem. It takes the lock. */
void vb_peers_close_memories(void);
