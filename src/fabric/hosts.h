/*
 * Which addresses belong to the fabric. A host is a network namespace: containers that share a
 * fabric have addresses and ports of their own.
 */
#pragma once

#include "fabric/process.h"

uint32_t vb_host_id(void);

/* Tells the fabric this process's host and addresses. `gid` is its device's first. */
void vb_host_announce(const uint8_t gid[16]);

bool vb_host_has_address(const uint8_t address[16]);

/* A live process of another host that has the address, or 0. */
vb_pid vb_host_find_neighbour(const uint8_t address[16]);
