/* Forwards the questions about a device and its ports. A rule may fail them. */
#include <string.h>

#include "real/context.h"
#include "real/limits.h"

#define QUERY(type, name, system, call, failure, parameters, arguments) \
	type name parameters                                            \
	{                                                               \
		if (vb_real_admit(VB_CALL_##call, context))             \
			return failure;                                 \
		VB_PASSAGE();                                           \
		VB_IN_SYSTEM;                                           \
		return (system)arguments;                               \
	}
#define EXPORTED(type, verb, ...) VB_EXPORT QUERY(type, verb, vb_system(verb), __VA_ARGS__)
#define ENTRY(member, ...) static QUERY(int, member, vb_system_table(context)->member, __VA_ARGS__)

/* clang-format off */
EXPORTED(int, ibv_query_port, ibv_query_port, errno,
	 (struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr),
	 (context, port_num, port_attr))
EXPORTED(int, ibv_query_gid, ibv_query_gid, -1,
	 (struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid),
	 (context, port_num, index, gid))
EXPORTED(int, _ibv_query_gid_ex, ibv_query_gid, errno,
	 (struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
	  struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size),
	 (context, port_num, gid_index, entry, flags, entry_size))
EXPORTED(ssize_t, _ibv_query_gid_table, ibv_query_gid_table, -errno,
	 (struct ibv_context *context, struct ibv_gid_entry *entries, size_t max_entries,
	  uint32_t flags, size_t entry_size), (context, entries, max_entries, flags, entry_size))
EXPORTED(int, ibv_query_pkey, ibv_query_pkey, -1,
	 (struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey),
	 (context, port_num, index, pkey))
EXPORTED(int, ibv_init_ah_from_wc, ibv_init_ah_from_wc, -1,
	 (struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc, struct ibv_grh *grh,
	  struct ibv_ah_attr *ah_attr), (context, port_num, wc, grh, ah_attr))
ENTRY(query_port, ibv_query_port, errno,
      (struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size),
      (context, port, attr, size))
ENTRY(query_rt_values, ibv_query_rt_values_ex, errno,
      (struct ibv_context *context, struct ibv_values_ex *values), (context, values))
static QUERY(int, query_basics, vb_system(ibv_query_device), ibv_query_device, errno,
	     (struct ibv_context *context, struct ibv_device_attr *attr), (context, attr))
static QUERY(int, query_all, vb_system_table(context)->query_device_ex, ibv_query_device, errno,
	     (struct ibv_context *context, const struct ibv_query_device_ex_input *input,
	      struct ibv_device_attr_ex *attr, size_t size), (context, input, attr, size))
	/* clang-format on */

	/* A provider that asks must hear the truth. */
	static int lower_limits(struct ibv_context *context, struct ibv_device_attr *attr, int err)
{
	if (!err && vb_is_layered(context))
		vb_real_limits_lower(attr);
	return err;
}

VB_EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	return lower_limits(context, device_attr, query_basics(context, device_attr));
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	return lower_limits(context, &attr->orig_attr, query_all(context, input, attr, size));
}

/* The layers' own question. It is no part of the program's call, so it leaves that errno alone. */
static void bottom_query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	VB_PASSAGE();
	VB_IN_SYSTEM;
	if (ibv_query_device_ex(context, NULL, attr))
		memset(attr, 0, sizeof(*attr));
}

void vb_real_bottom_of_queries(struct vb_ops *ops)
{
	ops->query_device = bottom_query_device;
}

void vb_real_replace_queries(struct ibv_context *context)
{
	VB_REPLACE(context, query_port, query_port);
	VB_REPLACE(context, query_rt_values, query_rt_values);
	VB_REPLACE(context, query_device_ex, query_device_ex);
}
