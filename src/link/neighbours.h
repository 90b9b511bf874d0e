/* Finds the Ethernet address that packets to an IP address go to, as the kernel knows it. */
#pragma once

#include <net/ethernet.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * For a destination behind a router that is the router's, and for one of this host's it is the
 * interface's own. With `may_ask`, an unknown neighbour gets a second to answer, as in Linux.
 * Returns 0, ETIMEDOUT if there is no answer, or another errno value such as ENETUNREACH.
 */
int vb_neighbour_find(unsigned interface, const uint8_t gid[16], bool may_ask,
		      uint8_t mac[ETH_ALEN]);
