/*
 * The QP numbers that programs and packets see. Every QP also has a fabric-wide number, from
 * fabric/numbers.h, by which guards, bells and other records name it.
 *
 * A device that has no `first_qpn` shows those, which start at a random place in each fabric. One
 * that has counts from there, so like devices have the same numbers. The two kinds lie on either
 * side of VB_COUNTED_QPNS, and a counted number is claimed under each GID of its device. So a GID
 * and a number never name two QPs, whatever profiles the processes of a fabric have.
 */
#pragma once

#include "fabric/hardware.h"
#include "fabric/numbers.h"

/*
 * The visible number for a new QP, whose fabric-wide one is `number`; 0 if there is none. `ports`
 * has the ids of its device's ports, and then 0.
 */
uint32_t vb_qpn_assign(const uint32_t ports[VB_DEVICE_PORTS], uint32_t number);

/* Makes a QP's number hold at the GIDs that its port has gained since, where no other QP has it. */
void vb_qpn_claim_again(const struct vb_port_record *port, uint32_t qpn, uint32_t number);

uint32_t vb_qpn_resolve_counted(const uint8_t gid[16], uint32_t qpn);

/*
 * The fabric-wide number of the only QP that can be at this address, or 0. That QP may have gone,
 * and its number may be another's: check what you find with vb_qp_is_at(). If `gid` is NULL, `qpn`
 * is fabric-wide already.
 */
static inline uint32_t vb_qpn_resolve(const uint8_t *gid, uint32_t qpn)
{
	return vb_likely(qpn >= VB_COUNTED_QPNS) || !gid ? qpn : vb_qpn_resolve_counted(gid, qpn);
}
