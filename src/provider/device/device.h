/* The devices and their ports. */
#pragma once

#include "base/provider.h"
#include "fabric/settings.h"
#include "object/object.h"

int vb_list_devices(struct vb_device **devices);

/* Also one that this process does not list: an imported context may be on it. */
struct vb_device *vb_device_at(uint32_t index);
uint32_t vb_device_index(const struct vb_device *device);

/*
 * What the records of a listed device and one of its ports say. This needs no fabric, so it also
 * serves a process that has no device open.
 */
void vb_device_describe(const struct vb_device *device, unsigned number,
			struct vb_device_key *identity, struct vb_port_key *port);

/* Finds or adds the records, and stores each port's id. False if the fabric has no room. */
bool vb_device_enter(const struct vb_device *device, uint32_t *ports);

/* Which ports a context has, to follow "but" in an explanation. */
const char *vb_words_for_ports(const struct vb_arena *arena);
int vb_refuse_port(const struct vb_arena *arena, uint32_t number);

/* What ibv_query_port() says of a port. This needs no fabric either. */
void vb_port_attributes(const struct vb_port_key *record, bool is_up, struct ibv_port_attr *attr);

/* On InfiniBand: the GID of the port with a LID, or one that no port has. */
union ibv_gid vb_gid_of_lid(uint16_t lid);

void vb_query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr);
struct timespec vb_read_clock(struct ibv_context *context);
int vb_query_port(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr);
int vb_query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
		 struct ibv_gid_entry *entry);
int vb_query_pkey(struct ibv_context *context, uint32_t port, int index, __be16 *pkey);

/* Where a kernel's devices appear. The shim makes ours appear there too, with the calls below. */
#define VB_DEVICE_NODE_DIRECTORY "/dev/infiniband"
#define VB_SYSFS_DEVICE_DIRECTORY "/sys/class/infiniband"
#define VB_SYSFS_VERBS_DIRECTORY "/sys/class/infiniband_verbs"

/* Returns how many devices there are. */
unsigned verbena_device_names(const char *names[VB_MAX_DEVICES]);

/* The interface that has GID 0's address; empty if none has. Valid once devices are listed. */
const char *verbena_interface_name(void);
