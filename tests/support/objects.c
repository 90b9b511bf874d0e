#include "support/objects.h"

#include "support/runner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DEFINE_OWNER(name, type, destroy_verb)      \
	int dispose_##name(void *object)            \
	{                                           \
		return destroy_verb(object);        \
	}                                           \
	struct type *own_##name(struct type *name)  \
	{                                           \
		return defer(dispose_##name, name); \
	}

DEFINE_OWNER(context, ibv_context, ibv_close_device)
DEFINE_OWNER(pd, ibv_pd, ibv_dealloc_pd)
DEFINE_OWNER(mr, ibv_mr, ibv_dereg_mr)
DEFINE_OWNER(channel, ibv_comp_channel, ibv_destroy_comp_channel)
DEFINE_OWNER(cq, ibv_cq, ibv_destroy_cq)
DEFINE_OWNER(srq, ibv_srq, ibv_destroy_srq)
DEFINE_OWNER(qp, ibv_qp, ibv_destroy_qp)
DEFINE_OWNER(ah, ibv_ah, ibv_destroy_ah)

struct mapping {
	void *start;
	size_t length;
};

struct ibv_context *open_device(int index)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!devices || index >= count)
		FAIL("there is no device %d: run this under `verbena run`", index);

	struct ibv_context *context = ibv_open_device(devices[index]);

	ibv_free_device_list(devices);
	return own_context(context);
}

struct ibv_pd *make_pd(struct ibv_context *context)
{
	return own_pd(ibv_alloc_pd(context));
}

struct ibv_mr *make_mr(struct ibv_pd *pd, void *memory, size_t length, unsigned access)
{
	return own_mr(ibv_reg_mr(pd, memory, length, access));
}

struct ibv_cq *make_cq(struct ibv_context *context, int depth)
{
	return own_cq(ibv_create_cq(context, depth, NULL, NULL, 0));
}

struct ibv_srq *make_srq(struct ibv_pd *pd, uint32_t depth, uint32_t sges)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = depth, .max_sge = sges } };

	return own_srq(ibv_create_srq(pd, &init));
}

struct ibv_ah *make_ah(struct ibv_pd *pd, union ibv_gid destination)
{
	struct ibv_ah_attr route = route_to(destination);

	return own_ah(ibv_create_ah(pd, &route));
}

static int free_memory(void *memory)
{
	free(memory);
	return 0;
}

void *heap_memory(size_t length)
{
	return defer(free_memory, calloc(1, length));
}

static int unmap(void *object)
{
	const struct mapping *mapping = object;

	return munmap(mapping->start, mapping->length) ? errno : 0;
}

void *map_memory(size_t length, int sharing)
{
	struct mapping *mapping = heap_memory(sizeof(*mapping));
	void *start = mmap(NULL, length, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	REQUIRE(start != MAP_FAILED);
	*mapping = (struct mapping){ .start = start, .length = length };
	defer(unmap, mapping);
	return start;
}

struct ibv_device_attr device_limits(struct ibv_context *context)
{
	struct ibv_device_attr limits;

	assert_int_equal(ibv_query_device(context, &limits), 0);
	return limits;
}

union ibv_gid local_gid(struct ibv_context *context)
{
	union ibv_gid gid;

	assert_int_equal(ibv_query_gid(context, PORT, GID_INDEX, &gid), 0);
	return gid;
}

struct ibv_ah_attr route_to(union ibv_gid destination)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = destination, .sgid_index = GID_INDEX, .hop_limit = 64 },
		.is_global = 1,
		.port_num = PORT,
	};
}

struct ibv_qp_attr query_qp(struct ibv_qp *qp)
{
	/* Every attribute up to the last one that all devices know. */
	const int mask = (IBV_QP_DEST_QPN << 1) - 1;
	struct ibv_qp_attr attr = { 0 };
	struct ibv_qp_init_attr init;

	assert_int_equal(ibv_query_qp(qp, &attr, mask, &init), 0);
	return attr;
}

struct ibv_qp *create_qp_for_batches(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended = {
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};

	memcpy(&extended, init, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	return ibv_create_qp_ex(pd->context, &extended);
}
