/* Tries what a profile can take away, and prints one "name result" line for each: 0 or an errno. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
	PAGE = 4096,
	BUFFER_BYTES = 64 * PAGE
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static char *buffer;

static void show(const char *name, const void *object)
{
	printf("%s %d\n", name, object ? 0 : errno);
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_qp_cap cap, uint64_t send_ops)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = cap,
		.qp_type = type,
		.pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = send_ops,
	};

	return ibv_create_qp_ex(context, &init);
}

static int post_atomic(void)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC, (struct ibv_qp_cap){ .max_send_wr = 1 }, 0);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_send_wr wr = { .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD }, *bad;

	/* A failed QP takes any request that the device has, and flushes it. */
	ibv_modify_qp(qp, &attr,
		      IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
	attr.qp_state = IBV_QPS_ERR;
	ibv_modify_qp(qp, &attr, IBV_QP_STATE);
	return ibv_post_send(qp, &wr, &bad);
}

static void try_queues(void)
{
	const struct ibv_qp_cap small = { .max_send_wr = 1, .max_recv_wr = 1 };
	const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	struct ibv_srq_init_attr_ex tagged = {
		.attr = { .max_wr = 1 },
		.srq_type = IBV_SRQT_TM,
		.pd = pd,
		.cq = cq,
		.tm_cap = { 1, 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
	};

	printf("atomics %d\n", post_atomic());
	show("srq", ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }));
	show("tag_matching", ibv_create_srq_ex(context, &tagged));
	show("uc", create_qp(IBV_QPT_UC, small, 0));
	show("xrc", create_qp(IBV_QPT_XRC_SEND, small, 0));
	show("raw_packet", create_qp(IBV_QPT_RAW_PACKET, small, 0));
	show("wr_api", create_qp(IBV_QPT_RC, small, IBV_QP_EX_WITH_SEND));
	printf("multicast %d\n", ibv_attach_mcast(create_qp(IBV_QPT_UD, small, 0), &group, 0xc001));
	printf("resize_cq %d\n", ibv_resize_cq(cq, 32));
	show("timestamps",
	     ibv_create_cq_ex(context,
			      &(struct ibv_cq_init_attr_ex){
				      .cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP }));
	show("max_qp_wr", create_qp(IBV_QPT_RC, (struct ibv_qp_cap){ .max_send_wr = 2000 }, 0));
	show("max_sge", create_qp(IBV_QPT_RC, (struct ibv_qp_cap){ .max_send_sge = 3 }, 0));
	show("max_inline_data",
	     create_qp(IBV_QPT_RC, (struct ibv_qp_cap){ .max_inline_data = 65 }, 0));
	show("max_cqe", ibv_create_cq(context, 5000, NULL, NULL, 0));
}

static void try_memory(void)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, PAGE, 0);

	printf("rereg_mr %d\n",
	       ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ)
		       ? errno
		       : 0);
	ibv_dereg_mr(mr);
	show("memory_windows", ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	show("device_memory", ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	show("on_demand_paging", ibv_reg_mr(pd, buffer, PAGE, IBV_ACCESS_ON_DEMAND));
	show("null_mr", ibv_alloc_null_mr(pd));
	show("domains", ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 }));
	show("import", ibv_import_device(dup(context->cmd_fd)));

	mr = ibv_reg_mr(pd, buffer, BUFFER_BYTES, 0);
	show("one_region", mr);
	show("two_regions", ibv_reg_mr(pd, buffer, BUFFER_BYTES, 0));
	if (mr)
		ibv_dereg_mr(mr);
	show("region_after_dereg", ibv_reg_mr(pd, buffer, BUFFER_BYTES, 0));
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int domains = 1;

	context = devices ? ibv_open_device(devices[0]) : NULL;
	if (!context)
		return EXIT_FAILURE;
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, 16, NULL, NULL, 0);
	buffer = aligned_alloc(PAGE, BUFFER_BYTES);
	try_queues();
	try_memory();
	while (domains < 100 && ibv_alloc_pd(context))
		domains++;
	printf("protection_domains %d\n", domains);
	return EXIT_SUCCESS;
}
