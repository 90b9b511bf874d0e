/* Routing: finds a destination's node, and from that the link and the path's conditions. */
#include "object/route.h"

#include "base/address.h"
#include "fabric/cluster.h"
#include "object/qp.h"

/* Whether the QP is in the fabric. If so, and it can be read, `to` gains its node. */
static bool locate_qp(struct vb_route_target *to)
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena;

	if (!guard)
		return false;

	unsigned depth = vb_guard_depth(guard);
	uint32_t number = vb_qpn_resolve(to->gid, to->qpn);
	const struct vb_qp_record *qp = vb_number_find(guard, VB_TABLE_QP, number, &arena);
	/* If we cannot map it for now, its number is evidence enough. */
	bool found =
		qp ? vb_qp_is_at(qp, to->gid, to->qpn) : vb_number_entry(VB_TABLE_QP, number) != 0;

	if (qp && found)
		to->node = vb_context_device(arena)->key.node;
	vb_guard_drop_to(guard, depth);
	return found;
}

struct vb_way vb_route_find(const struct vb_port_record *from, struct vb_route_target to)
{
	bool has_wire = atomic_load(&vb_process_get(vb_self)->wire);
	bool forces_wire = has_wire && vb_settings_force_wire(vb_settings());
	bool is_group = vb_gid_is_multicast(to.gid);
	bool is_own = vb_gid_index(from, to.gid) >= 0;
	bool has_paths = vb_paths_exist();
	/* In a cluster the address alone names the node, and one socket serves them all. */
	uint32_t cluster_node = vb_cluster_node_at(to.gid);

	if (cluster_node)
		to.node = cluster_node;

	/* Another container's QP is in the fabric too, under an address that is not ours. */
	bool is_in_fabric =
		to.node || (to.qpn && !is_group && (has_paths || !is_own) && locate_qp(&to));
	struct vb_way way = { 0 };

	if (has_paths)
		way.conditions = vb_path_conditions(from, to.node);
	way.conditions.is_cut |= from->is_down;
	way.by_wire =
		is_own || cluster_node ? forces_wire : has_wire && (is_group || !is_in_fabric);
	/* When the wire is forced, the socket loops a multicast back to this host's members. */
	way.by_memory = is_group ? !forces_wire : !way.by_wire;
	return way;
}
