/* Checks address attributes, and creates and destroys address handles. */
#include "provider/control/ah.h"

#include "base/explain.h"
#include "provider/control/pd.h"
#include "provider/control/reachability.h"
#include "provider/device/device.h"
#include "provider/device/gid_table.h"
#include "provider/device/limits.h"
#include "transport/grh.h"

struct ibv_ah_attr vb_address_with_gid(const struct ibv_ah_attr *given)
{
	struct ibv_ah_attr attr = *given;
	union ibv_gid by_lid = vb_gid_of_lid(attr.dlid);

	if (!vb_limits.is_infiniband || (attr.is_global && vb_gid_is_multicast(attr.grh.dgid.raw)))
		return attr;
	/* The LID finds the port, and the port drops what has another's GID. */
	if (!attr.is_global)
		attr.grh = (struct ibv_global_route){ .dgid = by_lid };
	else if (memcmp(by_lid.raw, attr.grh.dgid.raw, sizeof(by_lid.raw)) != 0)
		attr.grh.dgid = vb_gid_of_lid(0);
	return attr;
}

bool vb_address_is_valid(const struct vb_arena *arena, const struct ibv_ah_attr *attr)
{
	const struct ibv_global_route *route = &attr->grh;
	uint32_t port = vb_port_id(arena, attr->port_num);

	if (vb_limits.is_infiniband)
		return port && attr->dlid && (!attr->is_global || !route->sgid_index);
	/* RoCE has no LIDs, so every address needs a GRH. */
	if (!port || !attr->is_global || route->sgid_index >= VB_GID_TABLE_SIZE)
		return false;

	const union ibv_gid *source = vb_port_gid(arena, vb_port_record(port), route->sgid_index);

	if (vb_gid_is_zero(source))
		vb_explain_empty_gid(route->sgid_index);
	if (vb_gid_is_zero(source) || vb_gid_is_zero(&route->dgid))
		return false;
	return route->dgid.raw[0] == 0xff ||
	       vb_gid_is_ipv4(source->raw) == vb_gid_is_ipv4(route->dgid.raw);
}

void vb_say_address_fault(struct vb_phrase *why, const struct vb_arena *arena,
			  const struct ibv_ah_attr *attr)
{
	const struct ibv_global_route *route = &attr->grh;
	uint32_t port = vb_port_id(arena, attr->port_num);

	if (!port) {
		vb_say(why, "ah_attr.port_num is %u, but %s", attr->port_num,
		       vb_words_for_ports(arena));
		return;
	}

	const union ibv_gid *source = vb_port_gid(arena, vb_port_record(port), route->sgid_index);

	if (vb_limits.is_infiniband && !attr->dlid) {
		vb_say(why, "ah_attr.dlid is 0, but an InfiniBand port needs the peer's LID");
	} else if (!attr->is_global) {
		vb_say(why, "ah_attr.is_global is 0, but a RoCE port has no LIDs: set it, with "
			    "grh.dgid and grh.sgid_index");
	} else if (vb_limits.is_infiniband || route->sgid_index >= VB_GID_TABLE_SIZE ||
		   vb_gid_is_zero(source)) {
		vb_say(why, "the port has no GID at ah_attr.grh.sgid_index %u", route->sgid_index);
	} else {
		vb_say(why, "ah_attr.grh.dgid ");
		vb_say_gid(why, route->dgid.raw);
		vb_say(why, " cannot be reached from ");
		vb_say_gid(why, source->raw);
		vb_say(why, ", the GID at sgid_index %u", route->sgid_index);
	}
}

static void *refuse_address(const struct vb_arena *arena, const struct ibv_ah_attr *attr)
{
	struct vb_phrase why = { 0 };

	vb_say_address_fault(&why, arena, attr);
	return vb_null(vb_refuse(EINVAL, "%s", why.text));
}

/* An AH has no record: its path is copied into each request. Its handle names its PD. */
static void discard(struct vb_proxy *proxy)
{
	if (vb_proxy_is_inherited(proxy))
		return;
	vb_pd_release(proxy->context->allocator.arena, proxy->handle.number);
	vb_quota_return(proxy->context->allocator.arena, VB_KIND_AH);
}

struct ibv_ah *vb_create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr)
{
	struct vb_arena *arena = vb_arena_of(pd->context);
	struct vb_soft_ah *ah = vb_address_is_valid(arena, attr)
					? vb_proxy_alloc(pd->context, sizeof(*ah))
					: refuse_address(arena, attr);

	if (!ah)
		return NULL;

	int err = vb_reachability_check(pd->context, attr);

	if (err)
		return vb_proxy_fail(&ah->proxy, err);
	if (!vb_quota_take(arena, VB_KIND_AH, vb_limits.objects[VB_KIND_AH]))
		return vb_proxy_fail(&ah->proxy, ENOMEM);
	ah->proxy.handle.number = vb_pd_acquire(pd, &ah->proxy);
	if (!ah->proxy.handle.number) {
		vb_quota_return(arena, VB_KIND_AH);
		return vb_proxy_fail(&ah->proxy, EINVAL);
	}
	ah->proxy.discard = discard;

	const struct ibv_ah_attr resolved = vb_address_with_gid(attr);

	ah->path = vb_path_from(&resolved);
	return &ah->verbs;
}

int vb_destroy_ah(struct ibv_ah *ah)
{
	discard(&vb_soft_ah(ah)->proxy);
	vb_proxy_free(&vb_soft_ah(ah)->proxy);
	return 0;
}

/* The GID to answer from: the one addressed, or for a multicast the first of its family. */
static int find_source(const struct vb_arena *arena, const struct vb_port_record *port,
		       const union ibv_gid *addressed)
{
	for (int i = 0; i < VB_GID_TABLE_SIZE; i++) {
		const union ibv_gid *gid = vb_port_gid(arena, port, (unsigned)i);
		bool same_family = vb_limits.is_infiniband ||
				   vb_gid_is_ipv4(gid->raw) == vb_gid_is_ipv4(addressed->raw);
		enum ibv_gid_type type = vb_port_gid_type(arena, port, (unsigned)i);

		if (!vb_gid_is_zero(gid) && type != IBV_GID_TYPE_ROCE_V1 &&
		    (vb_gid_is_multicast(addressed->raw)
			     ? same_family
			     : !memcmp(gid->raw, addressed->raw, sizeof(addressed->raw))))
			return i;
	}
	return -1;
}

int vb_init_ah_from_grh(struct ibv_context *context, uint32_t port_num, const struct ibv_grh *grh,
			struct ibv_global_route *route)
{
	const struct vb_arena *arena = vb_arena_of(context);
	uint32_t port = vb_port_id(arena, port_num);
	union ibv_gid addressed;
	struct vb_path back;
	union vb_grh aligned;

	if (!port)
		return vb_refuse_port(arena, port_num);
	memcpy(&aligned, (const void *)grh, sizeof(aligned));
	if (!vb_grh_parse(&aligned, &back, &addressed))
		return vb_refuse(EPROTONOSUPPORT, "those 40 bytes are not a GRH");

	int source = find_source(arena, vb_port_record(port), &addressed);

	if (source < 0)
		return vb_refuse(ENOENT, "the GRH is addressed to none of the port's GIDs");
	*route = (struct ibv_global_route){ .flow_label = back.flow_label,
					    .sgid_index = (uint8_t)source,
					    .hop_limit = back.hop_limit,
					    .traffic_class = back.traffic_class };
	memcpy(&route->dgid, back.dgid, sizeof(back.dgid));
	return 0;
}
