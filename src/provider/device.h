/* The devices and their one port. */
#pragma once

#include "base/provider.h"
#include "object/object.h"

int vb_list_devices(struct vb_device **devices);

/* Also one that this process does not list: an imported context may be on it. */
struct vb_device *vb_device_at(uint32_t index);
uint32_t vb_device_index(const struct vb_device *device);

void vb_fill_gid_table(union ibv_gid gids[VB_GID_TABLE_SIZE]);

void vb_query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr);
struct timespec vb_read_clock(struct ibv_context *context);
int vb_query_port(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr);
int vb_query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
		 struct ibv_gid_entry *entry);
int vb_query_pkey(struct ibv_context *context, uint32_t port, int index, __be16 *pkey);
