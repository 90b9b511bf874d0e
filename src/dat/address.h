/* IP addresses, connection qualifiers, and finding an IA's device. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

#include "dat/calls.h"

union vb_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* False unless `from` is IPv4 or IPv6. */
bool vb_address_copy(union vb_address *to, const struct sockaddr *from);

/* Both families keep their port in the same place. */
static inline uint16_t vb_address_port(const union vb_address *address)
{
	return ntohs(address->ipv4.sin_port);
}

static inline void vb_address_set_port(union vb_address *address, uint16_t port)
{
	address->ipv4.sin_port = htons(port);
}

/* The rdma_cm port that stands for a qualifier. */
uint16_t vb_qualifier_port(DAT_CONN_QUAL qualifier);

/*
 * Returns an id bound to an RDMA device by the interface or address that `place` names, or by any
 * if it is empty. NULL if there is none.
 */
struct rdma_cm_id *vb_address_bind(struct rdma_event_channel *channel, const char *place);
