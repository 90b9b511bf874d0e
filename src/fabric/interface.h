/* The network interfaces that the devices' ports stand on. */
#pragma once

#include <net/if.h>
#include <stdint.h>

#include "fabric/settings.h"

enum {
	VB_INTERFACE_ADDRESSES = 8
};

struct vb_interface {
	char name[IF_NAMESIZE];
	unsigned index;
	unsigned mtu; /* the largest RoCE payload that fits: 256 to 4096 */
	unsigned count;
	uint8_t addresses[VB_INTERFACE_ADDRESSES][16]; /* as GIDs, IPv4 first */
	uint8_t link_local[16]; /* made from its MAC address, as Linux makes a port's first GID */
};

struct vb_interfaces {
	unsigned count;
	struct vb_interface list[VB_MAX_DEVICES];
};

/* With --netdev, those interfaces and their addresses. Otherwise one IPv4 address, for show. */
bool vb_interface_find(const struct vb_settings *settings, struct vb_interfaces *found,
		       struct vb_error *error);

/*
 * The interfaces that are up and have an IPv4 address, with all their addresses. The one that
 * vb_interface_find() would choose is first, and loopback counts only if there is no other.
 */
unsigned vb_interfaces_list(struct vb_interface *interfaces, unsigned room);

/* Finds this process's, the first time that it is called. */
bool vb_interface_init(struct vb_error *error);

/* Valid once vb_interface_init() has succeeded. */
const struct vb_interfaces *vb_own_interfaces(void);

/* The first of those. */
const struct vb_interface *vb_interface(void);

/* The addresses that an interface has now, and none if it has gone. False if we cannot find out. */
bool vb_interface_read(unsigned index, struct vb_interface *interface);

bool vb_interface_has(const struct vb_interface *interface, const uint8_t address[16]);
