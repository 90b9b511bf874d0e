/* Works out why an rdma_cm connection was not made, and prints it. */
#include "verbs/cm_failures.h"

#include <errno.h>
#include <ifaddrs.h>
#include <rdma/rdma_cma.h>

#include "base/cancellation.h"
#include "base/clock.h"
#include "base/explain.h"
#include "base/throttle.h"
#include "fabric/cluster.h"
#include "fabric/others.h"
#include "transport/crossing.h"
#include "transport/words.h"
#include "verbs/cm_services.h"

enum {
	MOST_NEIGHBOURS = 3
};

static void say_address(struct vb_phrase *why, const struct vb_port_name *name)
{
	const uint8_t *ipv4 = name->address + VB_IPV4_IN_GID;

	if (vb_gid_is_ipv4(name->address)) {
		vb_say(why, "%u.%u.%u.%u", ipv4[0], ipv4[1], ipv4[2], ipv4[3]);
	} else {
		vb_say(why, "[");
		vb_say_gid(why, name->address);
		vb_say(why, "]");
	}
	vb_say(why, ":%u (%s)", name->port,
	       name->space == RDMA_PS_TCP   ? "PS_TCP"
	       : name->space == RDMA_PS_UDP ? "PS_UDP"
	       : name->space == RDMA_PS_IB  ? "PS_IB"
					    : "PS_IPOIB");
}

static void say_peer(struct vb_phrase *why, const char *role, const struct vb_cm_peer *peer)
{
	vb_say(why, "the %s", role);
	if (peer->process) {
		vb_say(why, ", ");
		vb_say_process(why, peer->process);
		vb_say(why, ",");
	}
	vb_say(why, " ");
}

/* Names a few ids that have the wanted port in another way, or else any listeners. */
static bool say_neighbours(struct vb_phrase *why, const struct vb_cm_failure *failure,
			   bool same_port)
{
	uint32_t buckets = atomic_load(&vb_fabric->port_bucket_count);
	unsigned wanted = failure->destination->port, count = 0;

	/* From just below the wanted port, since a mistaken one is often near. */
	for (uint32_t i = 0; i < buckets * VB_PORT_WAYS && count < MOST_NEIGHBOURS; i++) {
		const struct vb_port *port =
			&vb_fabric->ports[(wanted + buckets - 8 + i / VB_PORT_WAYS) % buckets]
					 [i % VB_PORT_WAYS];
		struct vb_port_view view = vb_port_view(port);
		struct vb_port_name bound = view.name;
		vb_pid owner = view.owner;
		bool listens = bound.flags & VB_PORT_LISTENING;

		if (!(view.claim & VB_PORT_BOUND) || !vb_process_alive(owner) ||
		    (same_port ? bound.port != wanted || (!listens && owner == vb_self) : !listens))
			continue;
		vb_say(why, "%s", count++ ? ", " : "; ");
		vb_say_process(why, owner);
		vb_say(why, " %s ", listens ? "listens on" : "has bound, but does not listen on,");
		say_address(why, &bound);
		if (view.host != failure->peer->host)
			vb_say(why, " in another network namespace");
	}
	return count;
}

static bool has_socket(vb_pid id)
{
	return atomic_load(&vb_process_get(id)->wire);
}

static void say_no_listener(struct vb_phrase *why, const struct vb_cm_failure *failure)
{
	uint32_t host = failure->peer->host;
	vb_pid listener = host ? vb_port_find_listener(host, failure->destination) : 0;
	struct vb_phrase elsewhere = { 0 };

	if (!host) {
		vb_say(why, "the other host says that nobody listens there");
	} else if (listener && has_socket(listener) != has_socket(vb_self)) {
		say_peer(why, "listener", &(struct vb_cm_peer){ .process = listener });
		vb_say(why,
		       "uses another link: only %s sends packets; give both ends the same "
		       "--link and --capture",
		       has_socket(listener) ? "it" : "this process");
	} else if (listener && listener != failure->peer->process) {
		vb_say(why, "nobody listened there when the request came, but ");
		vb_say_process(why, listener);
		vb_say(why, " does now");
	} else if (listener) {
		say_peer(why, "listener", failure->peer);
		vb_say(why, "did not take the request; most likely it is for another type of QP, "
			    "or the two ends differ in --netdev");
	} else {
		vb_say(why, "nobody listens there in fabric '%s'", vb_settings()->fabric);
		if (vb_others_say_listener(&elsewhere, host, failure->destination)) {
			vb_say(why, ": the listener is %s", elsewhere.text);
			return;
		}
		if (!say_neighbours(why, failure, true))
			say_neighbours(why, failure, false);
		vb_say(why, "%s", elsewhere.text);
	}
}

static void say_rejection(struct vb_phrase *why, const struct vb_cm_failure *failure)
{
	bool is_sidr = failure->kind == VB_CM_SIDR_REFUSED;
	int status = failure->status;

	if (status == (is_sidr ? VB_SIDR_NO_LISTENER : VB_REJECT_NO_LISTENER)) {
		say_no_listener(why, failure);
		return;
	}
	say_peer(why, "listener", failure->peer);
	if (is_sidr ? status == VB_SIDR_REJECTED
		    : status == VB_REJECT_BY_PROGRAM || status == VB_REJECT_VENDOR_OPTION)
		vb_say(why, "rejected it: its program called rdma_reject, or destroyed the id "
			    "without accepting");
	else if (!is_sidr && status == VB_REJECT_INVALID_TRANSPORT)
		vb_say(why, "takes another type of QP");
	else if (!is_sidr && status == VB_REJECT_INVALID_MTU)
		vb_say(why, "has a smaller MTU than the route's");
	else
		vb_say(why, "refused it in its connection manager");
}

static void say_no_route(struct vb_phrase *why)
{
	struct ifaddrs *all;

	if (getifaddrs(&all)) {
		vb_say(why, "this process cannot list the host's addresses: %m%s",
		       errno == EMFILE ? "; raise ulimit -n" : "");
		return;
	}
	freeifaddrs(all);
	if (vb_settings()->netdev[0])
		vb_say(why, "interface %s has no route there, or no address of that kind",
		       vb_settings()->netdev);
	else
		vb_say(why,
		       "neither this host nor a process of fabric '%s' has that address; another "
		       "host is reached only with --netdev",
		       vb_settings()->fabric);
}

static void say_silence(struct vb_phrase *why, const struct vb_cm_failure *failure)
{
	const struct vb_cm_peer *peer = failure->peer;
	bool has_accepted = failure->kind == VB_CM_NO_CONFIRMATION;
	const struct vb_way way = vb_management_way(peer);

	if (vb_say_cut(why, &way, vb_rail_of(vb_management_port(peer))))
		return;
	if (!peer->process && failure->kind != VB_CM_NO_DECISION) {
		vb_say(why,
		       "no answer came: the peer is unreachable or stopped, or packets are "
		       "being lost%s",
		       has_accepted ? "" : ", or its backlog is full");
		return;
	}
	say_peer(why, has_accepted ? "client" : "listener", peer);
	if (peer->process && vb_process_is_suspended(peer->process))
		vb_say(why, "is stopped, by a signal or a debugger");
	else if (has_accepted)
		vb_say(why, "has not confirmed the connection; most likely it is not taking its "
			    "events, or has not called rdma_establish");
	else if (failure->kind == VB_CM_NO_DECISION)
		vb_say(why, "has the request, but its program has not accepted or rejected it");
	else
		vb_say(why, "has not answered; most likely its backlog is full, or its program is "
			    "not taking its events");
}

static void say_cause(struct vb_phrase *why, const struct vb_cm_failure *failure)
{
	if (failure->kind == VB_CM_REJECTED || failure->kind == VB_CM_SIDR_REFUSED) {
		say_rejection(why, failure);
	} else if (failure->kind == VB_CM_LISTENER_DIED) {
		say_peer(why, "listener", failure->peer);
		vb_say(why, "ended before it answered");
	} else if (!vb_cm_port_is_up(failure->peer)) {
		vb_say(why, "its own port is down");
	} else if (failure->kind == VB_CM_NO_ROUTE) {
		say_no_route(why);
	} else {
		say_silence(why, failure);
	}
}

/* A program may retry in a loop. We look again each second, and print only what has changed. */
void verbena_cm_explain(const struct vb_cm_failure *failure)
{
	VB_NO_CANCELLATION;
	static struct vb_throttle looks = { .period = VB_SECOND };
	static struct vb_throttle lines = { .period = 60 * VB_SECOND };
	struct vb_phrase line = { 0 };
	int saved_errno = errno;

	if (!vb_explains())
		return;
	vb_say_process(&line, vb_self);
	vb_say(&line, ": %s", failure->event);
	if (failure->status)
		vb_say(&line, " (status %d)", failure->status);
	vb_say(&line, " on a connection %s ",
	       failure->kind == VB_CM_NO_CONFIRMATION ? "from" : "to");
	say_address(&line, failure->destination);
	vb_say(&line, ": ");
	if (vb_throttle_admits(&looks, vb_throttle_key(line.text, line.length))) {
		say_cause(&line, failure);
		if (vb_throttle_admits(&lines, vb_throttle_key(line.text, line.length)))
			vb_explain("%s", line.text);
	}
	errno = saved_errno;
}
