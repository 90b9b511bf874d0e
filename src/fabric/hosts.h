/*
 * Which node a process is on, and which addresses belong to the fabric. Each network namespace is
 * a node, so containers that share a fabric have addresses and ports of their own.
 */
#pragma once

#include "fabric/process.h"

/* The key of the calling thread's node. This needs no fabric. */
struct vb_node_key vb_own_node(void);

/* The id of the calling thread's node. 0 and errno if the fabric has no room for its record. */
uint32_t vb_host_id(void);

/* Tells the fabric this process's node and addresses, and the ports that it takes messages on. */
void vb_host_announce(const uint32_t ports[VB_PROCESS_PORTS]);

/* Which of a process's announced ports is the first to have the address, or -1. */
int vb_host_port_with(vb_pid id, const uint8_t address[16]);

bool vb_host_has_address(const uint8_t address[16]);

/* A live process of another host that has the address, or 0. */
vb_pid vb_host_find_neighbour(const uint8_t address[16]);
