/* Makes polls short, spoils undefined fields, and has completions fall next to a CQ's arming. */
#include "hostile/layer.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/foreign.h"
#include "base/journal.h"
#include "base/list.h"
#include "hostile/junk.h"

enum {
	/* A device that moves only while it is polled gets this long to finish its requests. */
	IDLE_POLLS = 256
};

struct cq {
	struct vb_hash_entry by_address;
	struct vb_list node;
	struct ibv_context *context;
	uint32_t ordinal;
	_Atomic uint64_t completions;
	atomic_bool was_armed, has_datagrams;

	/* For the iterator, which only one thread uses at a time. */
	struct ibv_cq_ex below;
	int left_in_iteration;
	unsigned junk_fields;
	struct ibv_wc junk;
};

static struct vb_spinlock lock = VB_SPINLOCK(VB_RANK_LEAF);
static struct vb_hash_table by_address;
static struct vb_list all_cqs = VB_LIST_INIT(all_cqs);

static const struct vb_ops *below(struct ibv_context *context)
{
	return vb_below(context, VB_LAYER_HOSTILE);
}

/* NULL if there was no memory for its record. Such a CQ is left alone. */
static struct cq *find(const void *cq)
{
	vb_spin_lock(&lock);

	struct vb_hash_entry *entry = vb_hash_find(&by_address, (uintptr_t)cq);

	vb_spin_unlock(&lock);
	return entry ? vb_container_of(entry, struct cq, by_address) : NULL;
}

/* Every decision goes by the name of the next completion, so that empty polls change none. */
static struct vb_subject next_completion(const struct cq *cq)
{
	return vb_subject_of(VB_SUBJECT_CQ, cq->ordinal, cq->completions + 1);
}

/*
 * A short poll is one whose other completions come just after it. Those would raise an event if
 * the CQ were armed, and these do not. So a CQ that has ever been armed gives all that it has.
 */
static int poll_limit(const struct cq *cq, int count)
{
	if (count <= 1 || cq->was_armed)
		return count;

	const struct vb_subject subject = next_completion(cq);

	if (!vb_subject_is_struck(&subject, VB_SHORT_POLL))
		return count;

	uint64_t draw = vb_subject_draw(&subject, VB_SHORT_POLL);

	return draw % 16 ? 1 : 1 + (int)((draw >> 4) % (uint64_t)VB_MIN(count - 1, 8));
}

static void note_short_poll(const struct vb_subject *subject)
{
	vb_journal_decision(subject, VB_SHORT_POLL, true, "is in a poll that stops short");
}

/* Counts a completion, and returns which of its fields now hold junk. */
static unsigned spoil(struct cq *cq, struct ibv_wc *wc)
{
	const struct vb_subject subject =
		vb_subject_of(VB_SUBJECT_CQ, cq->ordinal, ++cq->completions);
	unsigned fields = vb_subject_suffers(&subject, VB_JUNK_FIELDS)
				  ? vb_wc_undefined_fields(wc, cq->has_datagrams)
				  : 0;

	if (fields) {
		vb_wc_fill_with_junk(wc, fields, vb_subject_draw(&subject, VB_JUNK_FIELDS));
		vb_journal_decision(&subject, VB_JUNK_FIELDS, true,
				    wc->status ? "is an error, with junk in its other fields"
					       : "has junk in its undefined fields");
	}
	return fields;
}

static int poll_cq(struct ibv_cq *verbs, int count, struct ibv_wc *wc)
{
	struct cq *cq = find(verbs);
	int limit = cq ? poll_limit(cq, count) : count;
	int taken = below(verbs->context)->poll_cq(verbs, limit, wc);

	if (cq && taken == limit && limit < count) {
		const struct vb_subject subject = next_completion(cq);

		note_short_poll(&subject);
	}
	for (int i = 0; cq && i < taken; i++)
		spoil(cq, &wc[i]);
	return taken;
}

static int after_step(struct cq *cq, struct ibv_cq_ex *verbs, int err)
{
	if (err)
		return err;
	/* If the flags cannot be read, they may say that there is immediate data. */
	cq->junk = (struct ibv_wc){ .status = verbs->status,
				    .opcode = cq->below.read_opcode(verbs),
				    .wc_flags = cq->below.read_wc_flags
							? cq->below.read_wc_flags(verbs)
							: IBV_WC_WITH_IMM };
	cq->junk_fields = spoil(cq, &cq->junk);
	cq->left_in_iteration--;
	return 0;
}

static int start_poll(struct ibv_cq_ex *verbs, struct ibv_poll_cq_attr *attr)
{
	struct cq *cq = find(verbs);
	int err = cq->below.start_poll(verbs, attr);

	if (!err)
		cq->left_in_iteration = poll_limit(cq, INT32_MAX);
	return after_step(cq, verbs, err);
}

static int next_poll(struct ibv_cq_ex *verbs)
{
	struct cq *cq = find(verbs);

	if (cq->left_in_iteration)
		return after_step(cq, verbs, cq->below.next_poll(verbs));

	const struct vb_subject last = vb_subject_of(VB_SUBJECT_CQ, cq->ordinal, cq->completions);

	note_short_poll(&last);
	/* The others have come by the time that the program asks again. */
	cq->left_in_iteration = INT32_MAX;
	return ENOENT;
}

#define READERS(X)                                  \
	X(enum ibv_wc_opcode, opcode, VB_WC_OPCODE) \
	X(unsigned, wc_flags, VB_WC_FLAGS)          \
	X(uint32_t, byte_len, VB_WC_BYTE_LEN)       \
	X(__be32, imm_data, VB_WC_IMM_DATA)         \
	X(uint32_t, src_qp, VB_WC_SOURCE)           \
	X(uint32_t, slid, VB_WC_SOURCE)             \
	X(uint8_t, sl, VB_WC_SOURCE)                \
	X(uint8_t, dlid_path_bits, VB_WC_SOURCE)

#define DEFINE_READER(type, name, field)                                                         \
	static type read_##name(struct ibv_cq_ex *verbs)                                         \
	{                                                                                        \
		const struct cq *cq = find(verbs);                                               \
                                                                                                 \
		return cq->junk_fields & (field) ? cq->junk.name : cq->below.read_##name(verbs); \
	}
#define INSTALL_READER(type, name, field) \
	if (verbs->read_##name)           \
		verbs->read_##name = read_##name;

READERS(DEFINE_READER)

static void cover_iterator(struct cq *cq, struct ibv_cq_ex *verbs)
{
	if (!vb_cq_has_iterator(verbs))
		return;
	cq->below = *verbs;
	verbs->start_poll = start_poll;
	verbs->next_poll = next_poll;
	READERS(INSTALL_READER)
}

/* As if the thread had lost the CPU, while what is on its way arrives. No completion is taken. */
static void let_completions_come(struct ibv_cq *verbs, const struct vb_subject *subject,
				 enum vb_behaviour behaviour)
{
	struct ibv_wc none;

	vb_journal_decision(subject, behaviour, true,
			    behaviour == VB_ARM_RACE ? "may come just before its CQ is armed"
						     : "may come just after its CQ is armed");
	for (int i = 0; i < IDLE_POLLS; i++)
		below(verbs->context)->poll_cq(verbs, 0, &none);
	vb_nap(1 + vb_subject_delay(subject, behaviour, true).naps);
}

/*
 * A completion that comes just before the arming raises no event. One that comes just after it
 * raises an event and is then taken by the program's next poll, so that event finds nothing.
 */
static int req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	struct cq *cq = find(verbs);

	if (!cq)
		return below(verbs->context)->req_notify_cq(verbs, solicited_only);

	const struct vb_subject subject = next_completion(cq);
	bool comes_after = vb_subject_is_struck(&subject, VB_EMPTY_EVENT);
	bool comes_before = vb_subject_is_struck(&subject, VB_ARM_RACE) &&
			    (!comes_after || vb_subject_draw(&subject, VB_ARM_RACE) % 4);

	cq->was_armed = true;
	if (comes_before)
		let_completions_come(verbs, &subject, VB_ARM_RACE);

	int err = below(verbs->context)->req_notify_cq(verbs, solicited_only);

	if (!err && comes_after && !comes_before)
		let_completions_come(verbs, &subject, VB_EMPTY_EVENT);
	return err;
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context,
				   const struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *verbs = below(context)->create_cq(context, attr);
	struct cq *cq = verbs ? calloc(1, sizeof(*cq)) : NULL;

	if (!cq)
		return verbs;
	cq->by_address.key = (uintptr_t)verbs;
	cq->context = context;
	cq->ordinal = vb_hostile_enrol(VB_SUBJECT_CQ);
	cover_iterator(cq, verbs);
	vb_spin_lock(&lock);
	vb_hash_add(&by_address, &cq->by_address);
	vb_list_append(&all_cqs, &cq->node);
	vb_spin_unlock(&lock);
	return verbs;
}

/* With the lock. */
static void forget(struct cq *cq)
{
	vb_hash_remove(&by_address, &cq->by_address);
	vb_list_remove(&cq->node);
	free(cq);
}

static int destroy_cq(struct ibv_cq *verbs)
{
	struct cq *cq = find(verbs);
	int err = below(verbs->context)->destroy_cq(verbs);

	if (cq && !err) {
		vb_spin_lock(&lock);
		forget(cq);
		vb_spin_unlock(&lock);
	}
	return err;
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct cq *cq = attr->qp_type == IBV_QPT_RC || attr->qp_type == IBV_QPT_UC
				? NULL
				: find(attr->recv_cq);

	if (cq)
		cq->has_datagrams = true;
	return below(context)->create_qp(context, attr);
}

static void close_context(struct ibv_context *context)
{
	vb_spin_lock(&lock);
	vb_list_for_each(node, &all_cqs) {
		struct cq *cq = vb_container_of(node, struct cq, node);

		if (cq->context == context)
			forget(cq);
	}
	vb_spin_unlock(&lock);
	below(context)->close_context(context);
}

/* Another thread of the parent may have been polling. */
static void free_lock_in_child(void)
{
	vb_spin_init(&lock, VB_RANK_LEAF);
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, free_lock_in_child);
}

int vb_hostile_attach(struct ibv_context *context VB_UNUSED, struct vb_ops *ops)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err = vb_hostile_start();

	if (err || !vb_hostile_behaviours)
		return err;
	pthread_once(&once, watch_forks);
	ops->close_context = close_context;
	ops->create_cq = create_cq;
	ops->destroy_cq = destroy_cq;
	ops->create_qp = create_qp;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
	return 0;
}
