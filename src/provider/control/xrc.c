/* Opens XRC domains, and the receive QPs that belong to them. */
#include "provider/control/xrc.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/random.h"
#include "fabric/topics.h"
#include "fabric/word_lock.h"
#include "link/link.h"
#include "provider/data/progress.h"
#include "provider/events.h"
#include "transport/receive.h"

struct vb_soft_xrcd {
	struct vb_proxy proxy;
	struct vb_descriptor file; /* keeps the inode, which names the domain, from being reused */
	struct ibv_xrcd verbs;
};

/* A handle to a receive QP. The record stays in its creator's arena, which each handle holds. */
struct receiver {
	struct vb_soft_qp qp;
	struct vb_allocator home;
	struct vb_descriptor home_hold; /* keeps `home` alive, if that is another context's arena */
	struct vb_xrcd_record *domain;
	_Atomic vb_pid *holder;
};

static struct vb_soft_xrcd *soft_xrcd(struct ibv_xrcd *xrcd)
{
	return vb_container_of(xrcd, struct vb_soft_xrcd, verbs);
}

struct vb_xrcd_record *vb_xrcd_acquire(struct ibv_xrcd *xrcd)
{
	return vb_proxy_acquire(&soft_xrcd(xrcd)->proxy);
}

static bool domain_is_open(struct vb_guard *guard, uint64_t id)
{
	bool found = false;

	for (uint32_t number = 0; !found && (number = vb_topic_next(id, number));) {
		struct vb_arena *arena;
		const struct vb_xrcd_record *record =
			vb_number_find(guard, VB_TABLE_LISTENER, number, &arena);

		found = record && record->object.kind == VB_KIND_XRCD && record->id == id &&
			vb_process_alive(record->object.owner);
		vb_guard_drop_all(guard);
	}
	return found;
}

static int publish_named(struct vb_xrcd_record *record, int file, int oflags, uint32_t device)
{
	struct vb_guard *guard = vb_guard_get();
	struct stat status;

	if (!guard || fstat(file, &status))
		return guard ? errno : ENOMEM;
	record->id = vb_mix(vb_mix(status.st_dev + ((uint64_t)device << 56)) + status.st_ino) | 1;
	if (!vb_topic_set(record->object.number, record->id))
		return ENOMEM;

	/* Only those who open the same file wait for one another. */
	const struct vb_word name = { record->id, record->id, VB_WORD_PRIVATE };
	_Atomic uint64_t *lock;

	for (unsigned rounds = 0; !(lock = vb_word_lock_try(name));)
		vb_back_off(&rounds);

	bool exists = domain_is_open(guard, record->id);
	int err = exists ? (oflags & O_EXCL ? EINVAL : 0) : (oflags & O_CREAT ? 0 : EAGAIN);

	if (err)
		vb_note_reason(exists ? "the file has a domain, and oflags has O_EXCL"
				      : "the file has no domain, and oflags lacks O_CREAT");
	else
		vb_object_publish(&record->object);
	vb_word_lock_release(lock);
	return err;
}

static int close_domain(struct vb_soft_xrcd *xrcd)
{
	struct vb_object *record;

	if (!vb_proxy_is_inherited(&xrcd->proxy)) {
		int err = vb_proxy_retire(&xrcd->proxy, &record);

		if (err)
			return err;
		vb_object_free(&xrcd->proxy.context->allocator, record);
	}
	vb_descriptor_close(&xrcd->file);
	return 0;
}

static void discard_domain(struct vb_proxy *proxy)
{
	close_domain((struct vb_soft_xrcd *)proxy);
}

/* Closing an ordinary copy of the descriptor would drop the program's record locks on the file. */
static struct vb_descriptor pin_inode(int fd)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return vb_descriptor_keep(open(path, O_PATH | O_CLOEXEC));
}

struct ibv_xrcd *vb_open_xrcd(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr)
{
	struct vb_soft_xrcd *xrcd = attr->fd == -1 && !(attr->oflags & O_CREAT)
					    ? vb_null(vb_refuse(EINVAL, "fd -1 needs O_CREAT"))
					    : vb_proxy_alloc(context, sizeof(*xrcd));

	if (!xrcd)
		return NULL;

	struct vb_xrcd_record *record =
		vb_proxy_create_record(&xrcd->proxy, VB_KIND_XRCD, sizeof(*record));
	int err = 0;

	if (!record)
		return vb_proxy_fail(&xrcd->proxy, ENOMEM);
	if (attr->fd == -1) {
		record->id = vb_random() | 1;
		vb_object_publish(&record->object);
	} else {
		err = publish_named(record, attr->fd, attr->oflags,
				    vb_context_record(vb_arena_of(context))->device);
	}
	if (err) {
		vb_object_free(&xrcd->proxy.context->allocator, &record->object);
		return vb_proxy_fail(&xrcd->proxy, err);
	}
	if (attr->fd != -1)
		xrcd->file = pin_inode(attr->fd);
	xrcd->proxy.discard = discard_domain;
	return &xrcd->verbs;
}

int vb_close_xrcd(struct ibv_xrcd *verbs)
{
	int err = close_domain(soft_xrcd(verbs));

	if (!err)
		vb_proxy_free(&soft_xrcd(verbs)->proxy);
	return err;
}

/* Returns whether it was the last. */
static bool let_go(struct vb_xrc_receiver_record *record, _Atomic vb_pid *holder)
{
	vb_lock_wait(&record->lock);
	atomic_store(holder, 0);

	bool last = !vb_xrc_is_held(record);

	vb_lock_release(&record->lock);
	return last;
}

static void drop_handle(struct vb_proxy *proxy)
{
	struct receiver *receiver = (struct receiver *)proxy;
	struct vb_qp_record *record = receiver->qp.requester.qp;
	struct vb_object *retired;

	vb_progress_remove(&receiver->qp);
	if (!vb_proxy_is_inherited(proxy)) {
		if (record->object.proxy == proxy && record->object.owner == vb_self)
			record->object.proxy = NULL;
		vb_guard_wait(vb_number_name(VB_TABLE_QP, proxy->handle.number));
		if (let_go((struct vb_xrc_receiver_record *)record, receiver->holder) &&
		    !vb_object_retire(receiver->home.arena, proxy->handle, &retired)) {
			vb_receive_abandon(receiver->home.arena, record);
			vb_object_free(&receiver->home, retired);
		}
		vb_object_release(&receiver->domain->object);
	}
	vb_descriptor_close(&receiver->home_hold);
}

static struct receiver *begin_handle(struct ibv_context *context, struct ibv_xrcd *xrcd)
{
	struct receiver *receiver = vb_proxy_alloc(context, sizeof(*receiver));

	if (!receiver)
		return NULL;
	receiver->home = receiver->qp.proxy.context->allocator;
	receiver->domain = vb_xrcd_acquire(xrcd);
	return receiver->domain ? receiver : vb_proxy_fail(&receiver->qp.proxy, EINVAL);
}

static struct ibv_qp *finish_handle(struct receiver *receiver, struct vb_qp_record *record, int err)
{
	struct vb_soft_qp *qp = &receiver->qp;

	if (!record) {
		vb_object_release(&receiver->domain->object);
		return vb_proxy_fail(&qp->proxy, err);
	}
	qp->proxy.handle = vb_handle_of(&record->object);
	qp->proxy.discard = drop_handle;
	qp->requester.arena = receiver->home.arena;
	vb_biased_init(&qp->requester.lock, VB_RANK_REQUESTER);
	qp->requester.qp = record;
	qp->has_srq = true;
	vb_qp_enlist(qp);
	return &qp->verbs;
}

struct ibv_qp *vb_create_xrc_receiver(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct receiver *receiver = begin_handle(context, attr->xrcd);

	if (!receiver)
		return NULL;

	struct vb_qp_record *record = vb_proxy_create_record(
		&receiver->qp.proxy, VB_KIND_QP,
		vb_link_record_size(IBV_QPT_XRC_RECV, sizeof(struct vb_xrc_receiver_record)));

	if (record) {
		vb_link_place(receiver->home.arena, record, sizeof(struct vb_xrc_receiver_record));
		record->type = IBV_QPT_XRC_RECV;
		record->xrc_domain = receiver->domain->id;
		receiver->holder = ((struct vb_xrc_receiver_record *)record)->holders;
		*receiver->holder = vb_self;
		vb_object_publish(&record->object);
	}
	attr->cap = receiver->qp.cap;
	return finish_handle(receiver, record, ENOMEM);
}

static bool add_handle(struct receiver *receiver, struct vb_qp_record *qp)
{
	struct vb_xrc_receiver_record *record = (struct vb_xrc_receiver_record *)qp;

	vb_lock_wait(&record->lock);
	for (int i = vb_xrc_is_held(record) ? VB_XRC_HANDLES : 0; i--;) {
		if (!record->holders[i] || !vb_process_alive(record->holders[i]))
			receiver->holder = &record->holders[i];
	}
	if (receiver->holder)
		*receiver->holder = vb_self;
	vb_lock_release(&record->lock);
	return receiver->holder;
}

static struct vb_qp_record *hold_record(struct receiver *receiver, struct vb_guard *guard,
					uint32_t qpn)
{
	struct vb_arena *arena = NULL;
	uint32_t number = vb_qpn_resolve(vb_port_address(vb_first_port(receiver->home.arena)), qpn);
	struct vb_qp_record *record = vb_number_find(guard, VB_TABLE_QP, number, &arena);

	if (!record || record->qpn != qpn || record->type != IBV_QPT_XRC_RECV ||
	    record->xrc_domain != receiver->domain->id)
		return NULL;
	if (arena == receiver->home.arena)
		return add_handle(receiver, record) ? record : NULL;

	receiver->home_hold = vb_descriptor_keep(vb_arena_hold(arena));
	if (!vb_descriptor_is_set(receiver->home_hold))
		return NULL;
	/* A reaper may have found the arena unheld just before. */
	if (!vb_number_entry(VB_TABLE_QP, number) || !add_handle(receiver, record)) {
		vb_descriptor_close(&receiver->home_hold);
		return NULL;
	}
	receiver->home = (struct vb_allocator){ arena, &vb_context_record(arena)->heap };
	return record;
}

struct ibv_qp *vb_open_qp(struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	struct vb_guard *guard = vb_guard_get();
	struct receiver *receiver = guard ? begin_handle(context, attr->xrcd) : vb_null(ENOMEM);

	if (!receiver)
		return NULL;

	struct vb_qp_record *record = hold_record(receiver, guard, attr->qp_num);

	vb_guard_drop_all(guard);
	if (!record)
		vb_note_reason("the domain has no receive QP %#x", attr->qp_num);
	return finish_handle(receiver, record, EINVAL);
}

int vb_destroy_xrc_receiver(struct ibv_qp *verbs)
{
	struct vb_proxy *proxy = &vb_soft_qp(verbs)->proxy;

	drop_handle(proxy);
	vb_events_finish(proxy, &verbs->mutex, &verbs->cond, &verbs->events_completed);
	return 0;
}
