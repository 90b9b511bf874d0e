/* Makes a port follow its interface's carrier. It costs one netlink socket, and no polling. */
#pragma once

#include <stdint.h>

/*
 * From now until the process leaves the fabric. A port whose interface only lends it an address
 * stays up: that is one without --netdev and with the default GID layout.
 */
void vb_carrier_follow(unsigned device, uint32_t port);
