/* Makes a port follow its interface's carrier and addresses, with one netlink socket. */
#pragma once

#include <stdint.h>

/*
 * From now until the process leaves the fabric. A port whose interface only lends it an address
 * stays up: that is one without --netdev and with the default GID layout.
 */
void vb_follow_interface(uint32_t port);

/* The id of a device's port, if this process keeps its record up to date; or 0. */
uint32_t vb_followed_port(unsigned device, unsigned number);
