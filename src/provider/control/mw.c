/* Allocates and deallocates memory windows. */
#include "provider/control/mw.h"

#include "provider/control/mr.h"

struct vb_soft_mw {
	struct vb_proxy proxy;
	struct ibv_mw verbs;
};

struct ibv_mw *vb_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct vb_soft_mw *mw = vb_proxy_alloc(pd->context, sizeof(*mw));

	if (!mw)
		return NULL;

	struct vb_key_record *record = vb_key_create(&mw->proxy, VB_KIND_MW, pd);

	if (!record)
		return vb_proxy_fail(&mw->proxy, errno);
	record->window_type = type;
	mw->verbs.handle = record->object.number | VB_KEY_HANDLE_BIT;
	mw->verbs.rkey = vb_key_choose(record);
	vb_key_publish(record);
	return &mw->verbs;
}

int vb_dealloc_mw(struct ibv_mw *mw)
{
	return vb_key_destroy(&vb_container_of(mw, struct vb_soft_mw, verbs)->proxy);
}
