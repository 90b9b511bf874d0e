/* Asking about a device, its ports and their tables. */
#include "verbs/verbs.h"

/* What the exported ibv_query_port may write: the structure as it was before it began to grow. */
enum {
	OLDEST_PORT_ATTR_SIZE = 48
};

/* Programs are built against older and newer headers, and say how large their structure is. */
static void copy_out(void *to, size_t to_size, const void *from, size_t from_size)
{
	memset(to, 0, to_size);
	memcpy(to, from, VB_MIN(to_size, from_size));
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex full = { 0 };

	if ((input && input->comp_mask) || size < sizeof(attr->orig_attr))
		return vb_check_refuse("ibv_query_device_ex", EINVAL,
				       "the input's comp_mask must be 0");
	if (vb_admit(VB_CALL_ibv_query_device, context, context))
		return errno;
	vb_ops(context)->query_device(context, &full);
	copy_out(attr, size, &full, sizeof(full));
	return 0;
}

VB_EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	return query_device_ex(context, NULL, (struct ibv_device_attr_ex *)device_attr,
			       sizeof(*device_attr));
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t size)
{
	struct ibv_port_attr full;
	int err = vb_admit(VB_CALL_ibv_query_port, context, context);

	if (err)
		return err;
	err = vb_ops(context)->query_port(context, port, &full);
	if (!err)
		copy_out(attr, size, &full, sizeof(full));
	return vb_set_errno(vb_check_result("ibv_query_port", err));
}

VB_EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num,
			     struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)port_attr,
			  OLDEST_PORT_ATTR_SIZE);
}

/* In units of 100 Mb/s. */
VB_EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *speed)
{
	static const uint64_t lanes[] = { 1, 4, 8, 12, 2 };
	static const uint64_t lane_speeds[] = { 25, 50, 100, 100, 140, 250, 500, 1000 };
	struct ibv_port_attr attr;
	int err = query_port(context, (uint8_t)VB_MIN(port_num, UINT8_MAX), &attr, sizeof(attr));

	if (!err)
		*speed = lanes[__builtin_ctz(attr.active_width)] *
			 lane_speeds[__builtin_ctz(attr.active_speed)];
	return vb_set_errno(err);
}

/* An unused entry is an answer, and no refusal. */
static int query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
		     struct ibv_gid_entry *entry)
{
	if (vb_admit(VB_CALL_ibv_query_gid, context, context))
		return errno;

	int err = vb_ops(context)->query_gid(context, port, index, entry);

	return err == ENODATA ? err : vb_check_result("ibv_query_gid", err);
}

VB_EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
				struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry full;
	int err = flags || entry_size < sizeof(full)
			  ? vb_check_refuse("ibv_query_gid_ex", EINVAL, "flags must be 0")
			  : query_gid(context, port_num, gid_index, &full);

	if (!err)
		copy_out(entry, entry_size, &full, sizeof(full));
	return vb_set_errno(err);
}

/* The older verbs read an unused entry as zero. */
static int query_any_gid(struct ibv_context *context, uint8_t port, uint32_t index,
			 struct ibv_gid_entry *entry)
{
	*entry = (struct ibv_gid_entry){ 0 };

	int err = query_gid(context, port, index, entry);

	return vb_minus_one_on_error(err == ENODATA ? 0 : err);
}

VB_EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
			    union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	if (query_any_gid(context, port_num, (uint32_t)index, &entry))
		return -1;
	*gid = entry.gid;
	return 0;
}

/* Private to rdma-core, whose tools call it. It numbers types as sysfs does: RoCEv2 is 1. */
VB_EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
				 int *type)
{
	struct ibv_gid_entry entry;

	if (query_any_gid(context, port_num, index, &entry))
		return -1;
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

VB_EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				       size_t max_entries, uint32_t flags, size_t entry_size)
{
	const struct vb_ops *ops = vb_ops(context);
	struct ibv_gid_entry entry;
	struct ibv_port_attr attr;
	size_t count = 0;

	if (flags || entry_size < sizeof(entry))
		return -vb_check_refuse("ibv_query_gid_table", EINVAL, "flags must be 0");
	if (vb_admit(VB_CALL_ibv_query_gid_table, context, context))
		return -errno;
	for (uint32_t port = 1; !ops->query_port(context, port, &attr); port++) {
		for (int index = 0; index < attr.gid_tbl_len; index++) {
			if (ops->query_gid(context, port, (uint32_t)index, &entry))
				continue;
			if (count == max_entries)
				return -vb_check_refuse("ibv_query_gid_table", EINVAL,
							"there are more GIDs than max_entries");
			copy_out((char *)entries + count++ * entry_size, entry_size, &entry,
				 sizeof(entry));
		}
	}
	return (ssize_t)count;
}

VB_EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (vb_admit(VB_CALL_ibv_query_pkey, context, context))
		return -1;
	return vb_minus_one_on_error(vb_check_result(
		"ibv_query_pkey", vb_ops(context)->query_pkey(context, port_num, index, pkey)));
}

VB_EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	__be16 entry;

	for (int index = 0; !ibv_query_pkey(context, port_num, index, &entry); index++) {
		if (entry == pkey)
			return index;
	}
	return -1;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
		return vb_check_refuse("ibv_query_rt_values_ex", EINVAL,
				       "the only value is RAW_CLOCK");
	if (vb_admit(VB_CALL_ibv_query_rt_values_ex, context, context))
		return errno;
	if (!values->comp_mask)
		return 0;
	values->raw_clock = vb_ops(context)->read_clock(context);
	if (!values->raw_clock.tv_sec && !values->raw_clock.tv_nsec)
		return vb_check_refuse("ibv_query_rt_values_ex", EOPNOTSUPP,
				       "the device has no clock");
	return 0;
}

void vb_install_query_verbs(struct verbs_context *verbs)
{
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
	verbs->query_port = query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->query_rt_values = query_rt_values;
}
