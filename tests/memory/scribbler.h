/* A thread that keeps writing to every page of a range, and notices if a write is lost. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

struct scribbler {
	uint8_t *pages;
	size_t count;
	pthread_t thread;
	atomic_bool stop;
	_Atomic uint64_t rounds;
};

/* Returns once it is writing. */
void scribbler_start(struct scribbler *scribbler, uint8_t *pages, size_t count);
void scribbler_stop(struct scribbler *scribbler);
