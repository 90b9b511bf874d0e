/* Finds the path of a request, and says what is wrong with one. */
#include "transport/crossing.h"

#include "fabric/cluster.h"
#include "transport/retry.h"

struct vb_route_target vb_crossing_target(const struct vb_qp_record *qp,
					  const struct vb_send_wqe *wqe)
{
	if (qp->type == IBV_QPT_UD)
		return (struct vb_route_target){ .gid = wqe->datagram.path.dgid,
						 .qpn = wqe->datagram.qpn };
	return (struct vb_route_target){ .gid = qp->attr.ah_attr.grh.dgid.raw,
					 .qpn = qp->attr.dest_qp_num };
}

/* The QP would use up its retries before the first answer could come. */
static bool is_too_slow(const struct vb_qp_record *qp, const struct vb_way *way)
{
	return vb_is_reliable(qp->type) &&
	       way->conditions.latency + way->back.latency > vb_retry_patience(&qp->attr);
}

VB_APART const struct vb_way *vb_crossing_way(struct vb_requester *requester,
					      const struct vb_send_wqe *wqe)
{
	const struct vb_qp_record *qp = requester->qp;
	uint64_t stamp = vb_fabric_changes() + 1;

	if (qp->type == IBV_QPT_RAW_PACKET ||
	    (qp->type != IBV_QPT_UD && requester->way_stamp == stamp))
		return &requester->way;
	requester->way = vb_route_find(vb_qp_port(qp), vb_crossing_target(qp, wqe));
	if (is_too_slow(qp, &requester->way))
		requester->way.conditions = (struct vb_path_conditions){ .is_cut = true };
	requester->way_stamp = stamp;
	return &requester->way;
}

static const char *name_of(uint32_t node, const char *otherwise)
{
	return *vb_node_name(node) ? vb_node_name(node) : otherwise;
}

bool vb_say_cut(struct vb_phrase *why, const struct vb_way *way, uint32_t rail)
{
	const struct vb_path_conditions *cut =
		way->conditions.is_cut ? &way->conditions : &way->back;
	const char *own = name_of(way->own_node, "this process");
	const char *peer = name_of(way->peer_node, "the peer");
	uint64_t start = vb_cluster()->started_at;

	if (!cut->is_cut)
		return false;
	if (cut->off_node)
		vb_say(why, "%s has been powered off", vb_node_name(cut->off_node));
	else if (way->conditions.is_cut && way->back.is_cut)
		vb_say(why, "%s has been cut off from %s", peer, own);
	else
		vb_say(why, "nothing from %s has reached %s", way->back.is_cut ? peer : own,
		       way->back.is_cut ? own : peer);
	if (!cut->off_node && start && vb_settings()->devices > 1)
		vb_say(why, " on rail %u", rail);
	if (!start) {
		vb_say(why, " since a partition");
	} else if (cut->cut_at <= start) {
		vb_say(why, " since the start");
	} else {
		vb_say(why, " since ");
		vb_say_duration(why, cut->cut_at - start);
	}
	return true;
}

bool vb_diagnose_path(struct vb_phrase *why, const struct vb_responder *own,
		      const struct vb_send_wqe *wqe)
{
	const struct vb_port_record *port = vb_qp_port(own->qp);
	const struct vb_way way = vb_route_find(port, vb_crossing_target(own->qp, wqe));

	if (vb_say_cut(why, &way, vb_rail_of(port)))
		return true;
	if (!is_too_slow(own->qp, &way))
		return false;
	vb_say(why, "a round trip to %s takes ", name_of(way.peer_node, "the peer"));
	vb_say_duration(why, way.conditions.latency + way.back.latency);
	return true;
}
