/* Objects come and go. One that another needs is EBUSY. */
#include "model/model.h"

enum {
	CQ_ENTRIES = 4 * DEPTH
};

struct side sides[SIDES];

struct object *pick(struct side *side, enum kind kind)
{
	size_t first = random_below(SLOTS);

	for (size_t i = 0; i < SLOTS; i++) {
		struct object *object = &side->objects[kind][(first + i) % SLOTS];

		if (object->real)
			return object;
	}
	return NULL;
}

static void count_uses(const struct object *object, int change)
{
	struct object *needed[] = { object->pd, object->send_cq, object->recv_cq, object->srq };

	for (size_t i = 0; i < COUNT_OF(needed); i++) {
		if (needed[i])
			needed[i]->users += change;
	}
}

static unsigned random_access(void)
{
	return random_below(4) ? FULL_ACCESS : random_next() & FULL_ACCESS;
}

static bool is_valid_access(unsigned access)
{
	return (access & IBV_ACCESS_LOCAL_WRITE) ||
	       !(access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
}

/* Regions overlap freely, and so share pages in every way. */
static void place_at_random(struct object *mr)
{
	mr->length = MEMORY_SIZE - random_below(MEMORY_SIZE - 2 * LONGEST_REQUEST);
	mr->start = (uintptr_t)mr->side->memory + random_between(0, MEMORY_SIZE - mr->length);
}

static void register_mr(struct object *mr)
{
	place_at_random(mr);
	mr->access = random_access();

	struct ibv_mr *real = ibv_reg_mr(mr->pd->real, (void *)mr->start, mr->length, mr->access);

	REQUIRE(is_valid_access(mr->access) ? real != NULL : !real && errno == EINVAL);
	mr->real = real;
	mr->key = real ? real->lkey : 0;
}

static void create_qp(struct object *qp)
{
	qp->send_cq = pick(qp->side, CQ);
	qp->recv_cq = pick(qp->side, CQ);
	qp->srq = random_below(4) ? NULL : pick(qp->side, SRQ);
	if (!qp->send_cq)
		return;

	struct ibv_qp_init_attr init = { .send_cq = qp->send_cq->real,
					 .recv_cq = qp->recv_cq->real,
					 .srq = qp->srq ? qp->srq->real : NULL,
					 .cap = { 1, DEPTH, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC };

	qp->real = ibv_create_qp(qp->pd->real, &init);
	REQUIRE(qp->real);
}

void create_something(struct side *side)
{
	enum kind kind = random_below(KINDS);
	/* While there is one PD, all keys fit all QPs. */
	struct object *slot =
		&side->objects[kind][kind == PD ? !random_below(256) : random_below(SLOTS)];
	struct object made = { .side = side, .pd = kind > CQ ? pick(side, PD) : NULL };
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };

	if (slot->real || (kind > CQ && !made.pd))
		return;
	if (kind == PD)
		made.real = ibv_alloc_pd(side->context);
	else if (kind == CQ)
		made.real = ibv_create_cq(side->context, CQ_ENTRIES, NULL, NULL, 0);
	else if (kind == SRQ)
		made.real = ibv_create_srq(made.pd->real, &shared);
	else if (kind == MR)
		register_mr(&made);
	else
		create_qp(&made);
	REQUIRE(made.real || kind >= MR);
	if (made.real) {
		*slot = made;
		count_uses(slot, 1);
	}
}

static void destroy(struct object *object, enum kind kind)
{
	static int (*const verbs[KINDS])(void *) = { dispose_pd, dispose_cq, dispose_srq,
						     dispose_mr, dispose_qp };

	assert_int_equal(verbs[kind](object->real), object->users ? EBUSY : 0);
	if (object->users)
		return;
	if (kind == MR)
		object->side->stale_key = object->key;
	count_uses(object, -1);
	*object = (struct object){ .side = object->side };
}

void destroy_something(struct side *side)
{
	enum kind kind = random_below(KINDS);
	struct object *object = pick(side, kind);

	if (object)
		destroy(object, kind);
}

void destroy_everything(struct side *side)
{
	for (enum kind kind = KINDS; kind--;) {
		for (struct object *object; (object = pick(side, kind));) {
			REQUIRE(!object->users);
			destroy(object, kind);
		}
	}
}

void change_an_mr(struct side *side)
{
	const int everything = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD |
			       IBV_REREG_MR_CHANGE_ACCESS;
	struct object *mr = pick(side, MR);

	if (!mr)
		return;

	struct object changed = { side, mr->real, .pd = pick(side, PD), .access = random_access() };

	place_at_random(&changed);

	int error = ibv_rereg_mr(mr->real, everything, changed.pd->real, (void *)changed.start,
				 changed.length, (int)changed.access);

	REQUIRE(!error == is_valid_access(changed.access));
	if (error)
		return;
	changed.key = ((struct ibv_mr *)mr->real)->lkey;
	count_uses(mr, -1);
	*mr = changed;
	count_uses(mr, 1);
}

void resize_a_cq(struct side *side)
{
	struct object *cq = pick(side, CQ);

	if (cq)
		assert_int_equal(ibv_resize_cq(cq->real, CQ_ENTRIES + (int)random_size(1000)), 0);
}
