/* Delivering a datagram to every member of a group. */
#pragma once

#include "transport/request.h"

/* `*last` starts at 0, and says where to go on from after VB_BUSY. */
enum vb_outcome vb_multicast(struct vb_guard *guard, const uint8_t group[16],
			     struct vb_request *request, uint32_t *last);

bool vb_group_has_members(struct vb_guard *guard, const uint8_t group[16]);

/* See fabric/topics.h. */
uint64_t vb_group_topic(const uint8_t group[16]);
