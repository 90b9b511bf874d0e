/*
 * Sets up a QP and takes it down again. It works, but two of its error paths have bugs, which
 * `verbena sweep -- faulty_cleanup` finds. With the argument `fixed` it has neither.
 */
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_fixed;

static bool failed(const char *step)
{
	perror(step);
	return false;
}

static bool use_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	/* The crash: this check is left out. */
	if (is_fixed && !qp)
		return failed("ibv_create_qp");
	printf("Made QP %#x\n", qp->qp_num); // NOLINT(clang-analyzer-core.NullDereference)
	return !ibv_destroy_qp(qp) || failed("ibv_destroy_qp");
}

static bool use_memory_and_cq(struct ibv_pd *pd)
{
	static char buffer[4096];
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE);

	if (!mr)
		return failed("ibv_reg_mr");

	struct ibv_cq *cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);

	/* The leak: this return forgets the MR, which then keeps the PD alive too. */
	if (!cq && !is_fixed)
		return failed("ibv_create_cq");

	bool worked = cq ? use_qp(pd, cq) : failed("ibv_create_cq");

	if (cq)
		ibv_destroy_cq(cq);
	ibv_dereg_mr(mr);
	return worked;
}

static bool use_device(struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);

	if (!context)
		return failed("ibv_open_device");

	struct ibv_pd *pd = ibv_alloc_pd(context);
	bool worked = pd ? use_memory_and_cq(pd) : failed("ibv_alloc_pd");

	if (pd)
		ibv_dealloc_pd(pd);
	ibv_close_device(context);
	return worked;
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	is_fixed = argc > 1 && !strcmp(argv[1], "fixed");

	bool worked = devices && devices[0] ? use_device(devices[0]) : failed("No RDMA device");

	if (devices)
		ibv_free_device_list(devices);
	return worked ? EXIT_SUCCESS : EXIT_FAILURE;
}
