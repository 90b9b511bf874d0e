/*
 * How the processes of a host divide a window among them. Each counts its QPs that are waiting for
 * a turn, and counts lapse by themselves, so a process that is killed or stopped keeps nothing.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* The counts for one peer host, in this period and the one before. Starts as zero. */
typedef _Atomic uint64_t vb_census;

/* Never 0. A QP is counted once in each. */
uint16_t vb_census_period(uint64_t now);

/*
 * `tag` tells apart peers that have the same word. While one is using it, others are not counted.
 */
void vb_census_count(vb_census *census, uint16_t tag, uint16_t period);

/* How many QPs have been waiting lately. */
unsigned vb_census_read(const vb_census *census, uint16_t tag, uint16_t period);
