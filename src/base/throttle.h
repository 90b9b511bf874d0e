/* Keeps something that a program does in a loop from flooding its user with lines. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	VB_THROTTLE_MOST = 10
};

/* Admits each key once in a period, and at most VB_THROTTLE_MOST keys. */
struct vb_throttle {
	uint64_t period;
	struct {
		_Atomic uint64_t key, until;
	} admitted[VB_THROTTLE_MOST];
};

/* Takes no lock, so two threads may both be admitted with one key. */
bool vb_throttle_admits(struct vb_throttle *throttle, uint64_t key);

uint64_t vb_throttle_key(const void *bytes, size_t size);
