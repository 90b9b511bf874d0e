/*
 * Tells `verbena run --require-traffic` that a request has been carried out. The command makes a
 * file of one byte, which every process maps as it starts. So a plain store is enough, and it
 * outlives a process that is killed.
 */
#pragma once

#include <stdbool.h>

#define VB_WITNESS_VARIABLE "VERBENA_WITNESS"

/* Whether a command is waiting to hear of a request, and has not yet. */
bool vb_witness_is_waiting(void);

void vb_witness_request(void);
