/*
 * Parts of a test that run in forked processes. The test and the peer each hold a `struct peer`
 * that stands for the other. A peer that fails an assertion, or crashes, fails the test.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct peer;

struct peer *peer_start(void (*body)(struct peer *parent, const void *argument),
			const void *argument);
pid_t peer_pid(const struct peer *peer);

/* The Unix stream socket between the two, for passing descriptors. */
int peer_socket(const struct peer *peer);

void peer_send(struct peer *peer, const void *data, size_t length);
void peer_receive(struct peer *peer, void *data, size_t length);
void peer_tell(struct peer *peer, uint64_t value);
uint64_t peer_hear(struct peer *peer);

/* Returns once both sides have called it. */
void peer_sync(struct peer *peer);

/* In a peer: sleeps, keeping its objects alive, until it is joined. */
void peer_linger(struct peer *parent);

/* Waits for the peer to succeed. The end of a test joins every peer that is left. */
void peer_join(struct peer *peer);

/* Each returns once the signal has taken effect. A killed peer needs no joining. */
void peer_kill(struct peer *peer);
void peer_stop(struct peer *peer);
void peer_continue(struct peer *peer);

/* In a peer: has the kernel kill it that much later, whatever it is doing then. */
void die_after(uint64_t nanoseconds);

/* Zeroed memory that stays shared with the peers started afterwards. */
void *shared_memory(size_t length);

/* For the runner. */
void peers_join_all(void);
void peers_kill_all(void);
