/* Turning names into addresses. */
#include <netdb.h>
#include <stdlib.h>

#include "cm/channel.h"
#include "cm/refusal.h"

/* Newer than the headers that we may be built against. */
enum {
	EVENT_ADDRINFO_RESOLVED = RDMA_CM_EVENT_TIMEWAIT_EXIT + 1,
	EVENT_ADDRINFO_ERROR,
	ASK_SUBNET_MANAGER = 0x10,
};

static bool copy_address(struct sockaddr **to, socklen_t *to_size, const struct sockaddr *from,
			 socklen_t size)
{
	if (*to || !from || !size)
		return true;
	*to = malloc(size);
	if (*to) {
		memcpy(*to, from, size);
		*to_size = size;
	}
	return *to;
}

static void choose_transport(struct rdma_addrinfo *info, const struct rdma_addrinfo *hints)
{
	bool datagram = hints->ai_qp_type == IBV_QPT_UD ||
			(!hints->ai_qp_type && (hints->ai_port_space == RDMA_PS_UDP ||
						hints->ai_port_space == RDMA_PS_IPOIB));

	info->ai_flags = hints->ai_flags;
	info->ai_family = hints->ai_family;
	info->ai_qp_type = hints->ai_qp_type ? hints->ai_qp_type
			   : datagram	     ? IBV_QPT_UD
					     : IBV_QPT_RC;
	info->ai_port_space = hints->ai_port_space ? hints->ai_port_space
			      : datagram	   ? RDMA_PS_UDP
						   : RDMA_PS_TCP;
}

/* Returns what getaddrinfo does. */
static int look_up(struct rdma_addrinfo *info, const char *node, const char *service)
{
	bool passive = info->ai_flags & RAI_PASSIVE;
	const struct addrinfo hints = {
		.ai_flags = (passive ? AI_PASSIVE : 0) |
			    (info->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = info->ai_family,
		.ai_socktype = info->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
	};
	struct addrinfo *found;
	int result = getaddrinfo(node, service, &hints, &found);

	if (result)
		return result;
	info->ai_family = found->ai_family;
	if (!copy_address(passive ? &info->ai_src_addr : &info->ai_dst_addr,
			  passive ? &info->ai_src_len : &info->ai_dst_len, found->ai_addr,
			  found->ai_addrlen))
		result = vb_cm_result_of("rdma_getaddrinfo", ENOMEM);
	freeaddrinfo(found);
	return result;
}

static void free_entry(struct rdma_addrinfo *info)
{
	free(info->ai_src_addr);
	free(info->ai_dst_addr);
	free(info->ai_src_canonname);
	free(info->ai_dst_canonname);
	free(info->ai_route);
	free(info->ai_connect);
	free(info);
}

VB_EXPORT int rdma_getaddrinfo(const char *node, const char *service,
			       const struct rdma_addrinfo *hints, struct rdma_addrinfo **res)
{
	static const struct rdma_addrinfo no_hints;

	if (verbena_cm.fault(VB_CALL_rdma_getaddrinfo))
		return -1;
	if (!res || (!node && !service && !hints))
		return vb_cm_result(
			vb_cm_refuse(EINVAL, "it takes res, and a node, a service or hints"));

	struct rdma_addrinfo *info = calloc(1, sizeof(*info));

	if (!info)
		return -1;
	hints = hints ? hints : &no_hints;
	choose_transport(info, hints);

	int result = node || service ? look_up(info, node, service) : 0;

	if (!result && (!copy_address(&info->ai_src_addr, &info->ai_src_len, hints->ai_src_addr,
				      hints->ai_src_len) ||
			!copy_address(&info->ai_dst_addr, &info->ai_dst_len, hints->ai_dst_addr,
				      hints->ai_dst_len)))
		result = vb_cm_result(ENOMEM);
	if (result)
		free_entry(info);
	else
		*res = info;
	return result;
}

VB_EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	while (res) {
		struct rdma_addrinfo *next = res->ai_next;

		free_entry(res);
		res = next;
	}
}

VB_EXPORT int rdma_resolve_addrinfo(struct rdma_cm_id *public, const char *node,
				    const char *service, const struct rdma_addrinfo *hints)
{
	struct vb_id *id = vb_id(public);
	struct rdma_addrinfo *info = NULL;

	if (verbena_cm.fault(VB_CALL_rdma_resolve_addrinfo))
		return -1;
	if (hints && (hints->ai_flags & ASK_SUBNET_MANAGER))
		return vb_cm_result(vb_cm_refuse(EOPNOTSUPP, "there is no subnet manager"));

	int status = rdma_getaddrinfo(node, service, hints, &info);

	vb_cm_lock();
	rdma_freeaddrinfo(id->addrinfo);
	id->addrinfo = info;

	int type = status ? EVENT_ADDRINFO_ERROR : EVENT_ADDRINFO_RESOLVED;

	return vb_id_conclude(id, vb_channel_post(id, type, status) ? 0 : ENOMEM);
}

VB_EXPORT int rdma_query_addrinfo(struct rdma_cm_id *public, struct rdma_addrinfo **info)
{
	struct vb_id *id = vb_id(public);

	if (verbena_cm.fault(VB_CALL_rdma_query_addrinfo))
		return -1;
	vb_cm_lock();
	*info = id->addrinfo;
	id->addrinfo = NULL;
	return vb_cm_unlock_with(*info ? 0 : vb_cm_refuse(ENOENT, "the id has resolved nothing"));
}
