/*
 * What each object of the listeners' table is about: a multicast group, Ethernet frames or an XRC
 * domain. A search reads the topics first, so it never guards an object that does not concern it,
 * and a searcher that is stopped does not keep such an object from being destroyed.
 */
#pragma once

#include "fabric/numbers.h"

enum {
	VB_TOPIC_FRAMES = 2
};

/* Before the number is published. False if there is no room. */
bool vb_topic_set(uint32_t number, uint64_t topic);

/* As vb_number_next(), among the listeners to a topic. Different things may share a topic. */
uint32_t vb_topic_next(uint64_t topic, uint32_t number);
