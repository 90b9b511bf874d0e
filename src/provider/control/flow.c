/* Creates and destroys the flows that steer frames to raw packet QPs. */
#include "provider/control/flow.h"

#include "base/explain.h"
#include "fabric/topics.h"
#include "provider/control/flow_rule.h"
#include "provider/control/qp.h"
#include "provider/device/limits.h"

struct soft_flow {
	struct vb_proxy proxy;
	struct ibv_flow verbs;
};

static int dismantle(struct vb_proxy *proxy)
{
	const struct vb_allocator *allocator = &proxy->context->allocator;
	struct vb_object *record;

	if (vb_proxy_is_inherited(proxy))
		return 0;

	int err = vb_proxy_retire(proxy, &record);

	if (err)
		return err;
	vb_release_number(allocator->arena, VB_KIND_QP, ((struct vb_flow_record *)record)->qpn);
	vb_object_free(allocator, record);
	return 0;
}

static void discard(struct vb_proxy *proxy)
{
	dismantle(proxy);
}

struct ibv_flow *vb_create_flow(struct ibv_qp *verbs, struct ibv_flow_attr *attr)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);
	struct vb_flow_rule rule;

	if (verbs->qp_type != IBV_QPT_RAW_PACKET)
		return vb_null(vb_refuse(verbs->qp_type == IBV_QPT_UD ? EOPNOTSUPP : EINVAL,
					 "only a raw packet QP takes flows"));

	int err = vb_port_id(vb_arena_of(verbs->context), attr->port)
			  ? vb_flow_rule_compile(&rule, attr)
			  : vb_refuse(EINVAL, "there is no port %u", attr->port);

	if (err)
		return vb_null(err);

	struct soft_flow *flow = vb_proxy_alloc(verbs->context, sizeof(*flow));

	if (!flow)
		return NULL;

	struct vb_flow_record *record =
		vb_proxy_create_record(&flow->proxy, VB_KIND_FLOW, sizeof(*record));

	if (!record)
		return vb_proxy_fail(&flow->proxy, ENOMEM);
	if (!vb_topic_set(record->object.number, VB_TOPIC_FRAMES))
		err = ENOMEM;
	else if (!vb_proxy_acquire(&qp->proxy))
		err = EINVAL;
	if (err) {
		vb_object_free(&flow->proxy.context->allocator, &record->object);
		return vb_proxy_fail(&flow->proxy, err);
	}
	record->qpn = qp->proxy.handle.number;
	record->rule = rule;
	record->rss = qp->rss;
	flow->proxy.discard = discard;
	flow->verbs.handle = record->object.number;
	vb_object_publish(&record->object);
	return &flow->verbs;
}

int vb_destroy_flow(struct ibv_flow *verbs)
{
	struct soft_flow *flow = vb_container_of(verbs, struct soft_flow, verbs);
	int err = dismantle(&flow->proxy);

	if (!err)
		vb_proxy_free(&flow->proxy);
	return err;
}
