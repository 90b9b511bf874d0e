/* Routing: finds a destination's node, and from that the link and the path's conditions. */
#include "object/route.h"

#include "base/address.h"
#include "fabric/cluster.h"
#include "object/qp.h"

/* Whether the QP is in the fabric. If so, and it can be read, `to` gains its node and process. */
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

	if (qp && found) {
		to->node = vb_context_device(arena)->key.node;
		to->process = qp->object.owner;
	}
	vb_guard_drop_to(guard, depth);
	return found;
}

static struct vb_path_end own_end(const struct vb_port_record *port, vb_pid process)
{
	return (struct vb_path_end){ vb_device_of(port)->key.node, process, NULL };
}

static struct vb_path_end peer_end(struct vb_route_target target)
{
	uint32_t cluster_node = vb_cluster_node_at(target.gid);

	if (target.qpn && !vb_gid_is_multicast(target.gid))
		locate_qp(&target);
	return (struct vb_path_end){ cluster_node ? cluster_node : target.node, target.process,
				     target.gid };
}

static void find_conditions(struct vb_way *way, const struct vb_port_record *from,
			    struct vb_route_target to)
{
	const struct vb_path_end own = own_end(from, vb_self), peer = peer_end(to);

	way->own_node = own.node;
	way->peer_node = peer.node;
	way->conditions = vb_path_conditions(own, peer, vb_rail_of(from));
	way->back = vb_path_conditions(peer, own, vb_rail_of(from));
	/* Each member of a group is on a path of its own, which is looked at as it is reached. */
	if (vb_gid_is_multicast(to.gid) && vb_in_cluster())
		way->conditions.is_cut = false;
}

bool vb_route_in_is_cut(struct vb_route_target sender, const struct vb_port_record *port,
			vb_pid receiver)
{
	return vb_path_conditions(peer_end(sender), own_end(port, receiver), vb_rail_of(port))
		.is_cut;
}

struct vb_way vb_route_find(const struct vb_port_record *from, struct vb_route_target to)
{
	bool has_wire = atomic_load(&vb_process_get(vb_self)->wire);
	bool forces_wire = has_wire && vb_settings_force_wire(vb_settings());
	bool is_group = vb_gid_is_multicast(to.gid);
	bool is_own = vb_gid_index(from, to.gid) >= 0;
	/* In a cluster the address alone names the node, and one socket serves them all. */
	uint32_t cluster_node = vb_cluster_node_at(to.gid);

	if (cluster_node)
		to.node = cluster_node;

	/* Another container's QP is in the fabric too, under an address that is not ours. */
	bool is_in_fabric = to.node || (to.qpn && !is_group && !is_own && locate_qp(&to));
	struct vb_way way = { 0 };

	if (vb_paths_exist())
		find_conditions(&way, from, to);
	way.conditions.is_cut |= from->is_down;
	way.by_wire =
		is_own || cluster_node ? forces_wire : has_wire && (is_group || !is_in_fabric);
	/* When the wire is forced, the socket loops a multicast back to this host's members. */
	way.by_memory = is_group ? !forces_wire : !way.by_wire;
	return way;
}
