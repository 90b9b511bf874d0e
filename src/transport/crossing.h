/*
 * What the path between a requester and its peer does to a request. Call with the requester's lock.
 */
#pragma once

#include "base/phrase.h"
#include "transport/requester.h"

/* While this is false, every path is perfect. */
static inline bool vb_crossing_matters(const struct vb_requester *requester)
{
	return vb_unlikely(vb_paths_exist() || vb_qp_port(requester->qp)->is_down);
}

/* Where a request goes. A connected QP needs no `wqe`. */
struct vb_route_target vb_crossing_target(const struct vb_qp_record *qp,
					  const struct vb_send_wqe *wqe);

/* The request's way, until the next call. A connected QP remembers it while the fabric is
 * unchanged. */
const struct vb_way *vb_crossing_way(struct vb_requester *requester, const struct vb_send_wqe *wqe);

/* Why nothing crosses a way. False, and nothing is said, unless a direction is cut. */
bool vb_say_cut(struct vb_phrase *why, const struct vb_way *way, uint32_t rail);

/* Why the path keeps a QP from hearing its peer, if it does. */
bool vb_diagnose_path(struct vb_phrase *why, const struct vb_responder *own,
		      const struct vb_send_wqe *wqe);
