/* The device can hold as many objects as it advertises. */
#include "verbs/pair.h"

struct base {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_ah_attr route;
};

static void *create_pd(struct base *base)
{
	return ibv_alloc_pd(base->pd->context);
}

static void *create_mr(struct base *base)
{
	return ibv_reg_mr(base->pd, base, 1, 0);
}

static void *create_cq(struct base *base)
{
	return ibv_create_cq(base->pd->context, 1, NULL, NULL, 0);
}

static void *create_srq(struct base *base)
{
	return ibv_create_srq(base->pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } });
}

static void *create_qp(struct base *base)
{
	struct ibv_qp_init_attr init = { .send_cq = base->cq,
					 .recv_cq = base->cq,
					 .cap = { 1, 1, 1, 1, 0 },
					 .qp_type = IBV_QPT_UD };

	return ibv_create_qp(base->pd, &init);
}

static void *create_ah(struct base *base)
{
	return ibv_create_ah(base->pd, &base->route);
}

#define KIND(kind, in_base)                                                                  \
	{                                                                                    \
#kind, offsetof(struct ibv_device_attr, max_##kind), in_base, create_##kind, \
			dispose_##kind                                                       \
	}

static const struct kind {
	const char *name;
	size_t limit_offset;
	int in_base;
	void *(*create)(struct base *base);
	int (*destroy)(void *object);
} kinds[] = { KIND(pd, 1), KIND(mr, 0), KIND(cq, 1), KIND(srq, 0), KIND(qp, 0), KIND(ah, 0) };

TEST_EACH(the_advertised_number_can_be_created_and_no_more, kinds)
{
	struct ibv_context *context = open_device(0);
	struct base base = { make_pd(context), make_cq(context, 1), route_to(local_gid(context)) };
	struct ibv_device_attr limits = device_limits(context);
	void *last = NULL;
	int limit;

	memcpy(&limit, (char *)&limits + row->limit_offset, sizeof(limit));
	for (int count = row->in_base; count < limit; count++) {
		last = row->create(&base);
		if (!last)
			FAIL("only %d of %d: %s", count, limit, strerror(errno));
		defer(row->destroy, last);
	}
	expect_refusal(row->create(&base), ENOMEM);
	release(last);
	defer(row->destroy, row->create(&base));
}

static union ibv_gid group_number(int number)
{
	return (union ibv_gid){ .raw = { [10] = 0xff,
					 0xff,
					 239,
					 (uint8_t)(number >> 16),
					 (uint8_t)(number >> 8),
					 (uint8_t)number } };
}

TEST(the_advertised_number_of_groups_can_be_joined_and_no_more)
{
	struct endpoint *member = ENDPOINT(.type = IBV_QPT_UD);
	int limit = device_limits(member->context).max_mcast_grp;
	union ibv_gid gid;

	for (int i = 0; i <= limit; i++) {
		gid = group_number(i);
		assert_int_equal(ibv_attach_mcast(member->qp, &gid, 0), i < limit ? 0 : ENOMEM);
	}
	for (int i = 0; i < limit; i++) {
		gid = group_number(i);
		assert_int_equal(ibv_detach_mcast(member->qp, &gid, 0), 0);
	}
}
