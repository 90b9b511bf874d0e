/*
 * Usage: two_providers SCENARIO
 *
 * Registers a second provider, opens its device and the software one, and prints what happens on
 * each. The toy is opened first, so that no layer can assume the software device's table.
 */
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tools/toy_provider.h"

#define REQUIRE(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

enum {
	WRITES = 3,
	SIZE = 4096,
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
};

/* A QP that is connected to itself. Write i copies byte i of `bytes` to byte WRITES + i. */
struct end {
	const char *name;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *bytes;
};

static struct ibv_qp_init_attr_ex qp_attributes(const struct end *end, uint32_t depth)
{
	return (struct ibv_qp_init_attr_ex){ .send_cq = end->cq,
					     .recv_cq = end->cq,
					     .cap = { .max_send_wr = depth, .max_send_sge = 1 },
					     .qp_type = IBV_QPT_RC,
					     .sq_sig_all = 1,
					     .comp_mask = IBV_QP_INIT_ATTR_PD |
							  IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					     .pd = end->pd,
					     .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE };
}

static void connect_to_self(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qp_access_flags = ACCESS,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .timeout = 14,
				    .retry_cnt = 7,
				    .ah_attr = {
					    .is_global = 1, .port_num = 1, .grh.hop_limit = 1 } };

	REQUIRE(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	REQUIRE(!ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static struct end open_end(struct ibv_device *device)
{
	struct end end = { .name = device->name, .context = ibv_open_device(device) };

	REQUIRE(end.context);
	end.bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	REQUIRE(end.bytes != MAP_FAILED);
	strcpy(end.bytes, "abc---");
	REQUIRE((end.pd = ibv_alloc_pd(end.context)));
	REQUIRE((end.cq = ibv_create_cq(end.context, TOY_DEPTH, NULL, NULL, 0)));
	REQUIRE((end.mr = ibv_reg_mr(end.pd, end.bytes, SIZE, ACCESS)));

	struct ibv_qp_init_attr_ex attr = qp_attributes(&end, TOY_DEPTH);

	REQUIRE((end.qp = ibv_create_qp_ex(end.context, &attr)));
	connect_to_self(end.qp);
	return end;
}

static void close_end(const struct end *end)
{
	REQUIRE(!ibv_destroy_qp(end->qp) && !ibv_dereg_mr(end->mr) && !ibv_destroy_cq(end->cq));
	REQUIRE(!ibv_dealloc_pd(end->pd) && !ibv_close_device(end->context));
}

static int post_list(const struct end *end, uint32_t lkey)
{
	struct ibv_send_wr wrs[WRITES], *bad_wr;
	struct ibv_sge sges[WRITES];

	for (unsigned i = 0; i < WRITES; i++) {
		sges[i] = (struct ibv_sge){ (uintptr_t)end->bytes + i, 1, lkey };
		wrs[i] =
			(struct ibv_send_wr){ .wr_id = i,
					      .next = i + 1 < WRITES ? &wrs[i + 1] : NULL,
					      .sg_list = &sges[i],
					      .num_sge = 1,
					      .opcode = IBV_WR_RDMA_WRITE,
					      .wr.rdma = { sges[i].addr + WRITES, end->mr->rkey } };
	}
	return ibv_post_send(end->qp, wrs, &bad_wr);
}

/* Prints the error of the post, or each write's status, and then what has landed. */
static void print_outcome(const struct end *end, int post_error)
{
	printf("%s:", end->name);
	if (post_error)
		printf(" %s,", strerror(post_error));
	for (int polled = 0; !post_error && polled < WRITES;) {
		struct ibv_wc wc;
		int count = ibv_poll_cq(end->cq, 1, &wc);

		REQUIRE(count >= 0);
		if (count)
			printf(" %s,", ibv_wc_status_str(wc.status));
		polled += count;
	}
	printf(" %s\n", end->bytes + WRITES);
}

static void write_list(struct end *end)
{
	print_outcome(end, post_list(end, end->mr->lkey));
}

static void write_batch(struct end *end)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

	ibv_wr_start(qp);
	for (unsigned i = 0; i < WRITES; i++) {
		const struct ibv_sge sge = { (uintptr_t)end->bytes + i, 1, end->mr->lkey };

		qp->wr_id = i;
		ibv_wr_rdma_write(qp, end->mr->rkey, sge.addr + WRITES);
		ibv_wr_set_sge_list(qp, 1, &sge);
	}
	print_outcome(end, ibv_wr_complete(qp));
}

static void change_buffer(struct end *end)
{
	int error = post_list(end, end->mr->lkey);

	end->bytes[0] = 'x';
	print_outcome(end, error);
}

static uint32_t destroyed_lkey(const struct end *end)
{
	struct ibv_mr *mr = ibv_reg_mr(end->pd, end->bytes, SIZE, ACCESS);

	REQUIRE(mr);

	uint32_t lkey = mr->lkey;

	REQUIRE(!ibv_dereg_mr(mr));
	return lkey;
}

static void use_destroyed_lkey(struct end *end)
{
	print_outcome(end, post_list(end, destroyed_lkey(end)));
}

/* As a vendor's library would. The new MR has the address and the key of a destroyed one. */
static void use_unseen_objects(struct end *toy)
{
	uint32_t lkey = destroyed_lkey(toy);
	struct ibv_mr *mr = toy_reg_mr(toy->pd, toy->bytes, SIZE, 0, ACCESS);
	struct ibv_qp_init_attr_ex attr = qp_attributes(toy, TOY_DEPTH);

	REQUIRE(mr && mr->lkey == lkey);
	print_outcome(toy, post_list(toy, lkey));
	REQUIRE(!ibv_destroy_qp(toy->qp));
	REQUIRE((toy->qp = toy_create_qp(toy->context, &attr)));
	connect_to_self(toy->qp);
	print_outcome(toy, post_list(toy, lkey));
	REQUIRE(!ibv_dereg_mr(mr));
}

static void use_two_kinds_of_qp(struct end *toy)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(toy, 0);
	struct ibv_qp *other = ibv_create_qp_ex(toy->context, &attr);

	REQUIRE(other);
	ibv_wr_start(ibv_qp_to_qp_ex(other));
	print_outcome(toy, ibv_wr_complete(ibv_qp_to_qp_ex(other)));
	write_batch(toy);
	REQUIRE(!ibv_destroy_qp(other));
}

static void use_missing_verbs(struct end *toy)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	struct ibv_recv_wr wr = { 0 }, *bad_wr = NULL;
	struct ibv_port_attr port;

	puts(strerror(ibv_alloc_mw(toy->pd, IBV_MW_TYPE_1) ? 0 : errno));
	puts(strerror(ibv_create_comp_channel(toy->context) ? 0 : errno));
	puts(strerror(ibv_query_port(toy->context, 1, &port)));
	puts(strerror(ibv_query_rt_values_ex(toy->context, &values)));
	puts(strerror(ibv_req_notify_cq(toy->cq, 0)));
	puts(strerror(ibv_post_recv(toy->qp, &wr, &bad_wr)));
	REQUIRE(bad_wr == &wr);
}

static const struct scenario {
	const char *name;
	void (*run)(struct end *end);
	bool is_for_both;
} scenarios[] = {
	{ "list", write_list, true },
	{ "batch", write_batch, true },
	{ "changed_buffer", change_buffer, true },
	{ "destroyed_lkey", use_destroyed_lkey, true },
	{ "unseen_objects", use_unseen_objects, false },
	{ "two_kinds_of_qp", use_two_kinds_of_qp, false },
	{ "missing_verbs", use_missing_verbs, false },
};

int main(int argc, char **argv)
{
	const struct scenario *scenario = NULL;
	__typeof__(verbena_register_provider) *register_provider;
	int count;

	for (size_t i = 0; argc == 2 && i < VB_COUNT(scenarios); i++) {
		if (!strcmp(argv[1], scenarios[i].name))
			scenario = &scenarios[i];
	}
	if (!scenario)
		errx(2, "usage: two_providers SCENARIO");
	*(void **)&register_provider = dlsym(RTLD_DEFAULT, "verbena_register_provider");
	REQUIRE(register_provider && !register_provider(&toy_provider));
	REQUIRE(register_provider(&toy_provider) == EEXIST);

	struct ibv_device **devices = ibv_get_device_list(&count);

	REQUIRE(devices && count == 2 && !devices[2]);

	struct end toy = open_end(devices[1]), software = open_end(devices[0]);

	if (scenario->is_for_both)
		scenario->run(&software);
	scenario->run(&toy);
	close_end(&software);
	close_end(&toy);
	ibv_free_device_list(devices);
	return 0;
}
