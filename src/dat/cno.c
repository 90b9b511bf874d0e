/* The dat_cno_* calls: waiting for any of several EVDs, and calling the consumer's agent. */
#include "dat/cno.h"

#include "dat/completion.h"
#include "dat/event_queue.h"
#include "dat/worker.h"

static void update_watching(struct vb_cno *cno)
{
	bool wanted = cno->sleepers || cno->agent.proxy_agent_func;

	if (wanted == cno->watching)
		return;
	cno->watching = wanted;
	vb_list_for_each(node, &cno->evds)
		(wanted ? vb_evd_watch
			: vb_evd_unwatch)(vb_container_of(node, struct vb_evd, cno_node));
}

static void detach(struct vb_cno *cno, struct vb_evd *evd)
{
	vb_cno_withdraw(evd);
	vb_list_remove(&evd->cno_node);
	if (cno->watching)
		vb_evd_unwatch(evd);
	if (cno->agent_due_for == evd->object.handle)
		cno->agent_due_for = DAT_HANDLE_NULL;
	vb_drop(cno);
}

void vb_cno_attach(struct vb_cno *cno, struct vb_evd *evd)
{
	if (evd->cno)
		detach(evd->cno, evd);
	evd->cno = vb_hold(cno);
	if (!cno)
		return;
	vb_list_append(&cno->evds, &evd->cno_node);
	if (cno->watching)
		vb_evd_watch(evd);
	if (evd->count && !evd->disabled)
		vb_cno_trigger(evd);
}

void vb_cno_call_agent(struct vb_ia *ia)
{
	if (!ia->agents_due)
		return;
	vb_list_for_each(node, &ia->objects[DAT_HANDLE_TYPE_CNO]) {
		struct vb_cno *cno = vb_container_of(node, struct vb_cno, object.node);
		DAT_OS_WAIT_PROXY_AGENT agent = cno->agent;
		DAT_EVD_HANDLE evd = cno->agent_due_for;

		cno->agent_due_for = DAT_HANDLE_NULL;
		if (!evd || !agent.proxy_agent_func)
			continue;
		/* An agent is called once. The consumer sets it again for more. */
		cno->agent = DAT_OS_WAIT_PROXY_AGENT_NULL;
		update_watching(cno);
		vb_unlock();
		agent.proxy_agent_func(agent.instance_data, evd);
		vb_lock();
		return;
	}
	ia->agents_due = false;
}

static DAT_RETURN set_agent(struct vb_cno *cno, DAT_OS_WAIT_PROXY_AGENT agent)
{
	if (agent.proxy_agent_func && !vb_worker_start(cno->object.ia))
		return VB_NO_MEMORY;
	cno->agent = agent;
	update_watching(cno);
	/* The new agent must hear of an event that came while there was none. */
	if (!vb_list_empty(&cno->triggered))
		vb_cno_trigger(vb_container_of(cno->triggered.next, struct vb_evd, triggered_node));
	return DAT_SUCCESS;
}

static void release_cno(struct vb_object *object)
{
	vb_waiters_abort(&((struct vb_cno *)object)->waiters);
}

DAT_RETURN vb_dat_cno_create(DAT_IA_HANDLE ia_handle, DAT_OS_WAIT_PROXY_AGENT agent,
			     DAT_CNO_HANDLE *handle)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(ia_handle, DAT_HANDLE_TYPE_IA);

	if (!ia)
		return VB_BAD_HANDLE(_IA);
	if (!handle)
		return VB_BAD_ARGUMENT(3);

	struct vb_cno *cno = vb_object_create(ia, DAT_HANDLE_TYPE_CNO, sizeof(*cno), release_cno);

	if (!cno)
		return VB_NO_MEMORY;
	vb_list_init(&cno->evds);
	vb_list_init(&cno->triggered);
	vb_list_init(&cno->waiters);

	DAT_RETURN result = set_agent(cno, agent);

	if (result)
		return vb_object_abandon(&cno->object, result);
	*handle = cno->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_cno_modify_agent(DAT_CNO_HANDLE handle, DAT_OS_WAIT_PROXY_AGENT agent)
{
	VB_LOCKED;
	struct vb_cno *cno = vb_find(handle, DAT_HANDLE_TYPE_CNO);

	return cno ? set_agent(cno, agent) : VB_BAD_HANDLE(_CNO);
}

DAT_RETURN vb_dat_cno_query(DAT_CNO_HANDLE handle, DAT_CNO_PARAM_MASK mask VB_UNUSED,
			    DAT_CNO_PARAM *param)
{
	VB_LOCKED;
	const struct vb_cno *cno = vb_find(handle, DAT_HANDLE_TYPE_CNO);

	if (!cno)
		return VB_BAD_HANDLE(_CNO);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = (DAT_CNO_PARAM){
		.ia_handle = vb_ia_public_handle(cno->object.ia),
		.proxy_type =
			cno->agent.proxy_agent_func ? DAT_PROXY_TYPE_AGENT : DAT_PROXY_TYPE_NONE,
		.proxy.agent = cno->agent,
	};
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_cno_free(DAT_CNO_HANDLE handle)
{
	return vb_free_call(handle, DAT_HANDLE_TYPE_CNO, VB_BAD_HANDLE(_CNO),
			    VB_BAD_STATE(CNO_IN_USE));
}

static struct vb_evd *take_triggered(struct vb_cno *cno)
{
	vb_list_for_each(node, &cno->evds)
		vb_evd_drain(vb_container_of(node, struct vb_evd, cno_node));

	struct vb_list *node = vb_list_take(&cno->triggered);

	return node ? vb_container_of(node, struct vb_evd, triggered_node) : NULL;
}

static void sleep_on(struct vb_cno *cno, struct vb_waiter *waiter)
{
	cno->sleepers++;
	update_watching(cno);
	if (vb_list_empty(&cno->triggered))
		vb_waiter_sleep(waiter);
	if (waiter->aborted)
		return;
	cno->sleepers--;
	update_watching(cno);
}

static DAT_RETURN await_trigger(struct vb_cno *cno, struct vb_waiter *waiter, DAT_EVD_HANDLE *evd)
{
	while (!(*evd = vb_handle_of(take_triggered(cno)))) {
		if (!vb_waiter_spin(waiter)) {
			if (vb_waiter_expired(waiter))
				return DAT_QUEUE_EMPTY;
			if (!vb_worker_start(cno->object.ia))
				return VB_NO_MEMORY;
			sleep_on(cno, waiter);
		}
		if (waiter->aborted)
			return VB_ERROR(DAT_ABORT, DAT_NO_SUBTYPE);
	}
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_cno_wait(DAT_CNO_HANDLE handle, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd)
{
	VB_LOCKED;
	struct vb_cno *cno = vb_find(handle, DAT_HANDLE_TYPE_CNO);
	struct vb_waiter waiter;

	if (!cno)
		return VB_BAD_HANDLE(_CNO);
	if (!evd)
		return VB_BAD_ARGUMENT(3);
	vb_waiter_begin(&waiter, &cno->waiters, timeout);

	DAT_RETURN result = await_trigger(cno, &waiter, evd);

	vb_waiter_end(&waiter);
	return result;
}
