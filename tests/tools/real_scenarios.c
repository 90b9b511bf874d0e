/* Right and wrong programs for --real. They run on any RoCE device that reaches itself. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ends.h"

static struct ibv_pd *pd;
static struct end sender, receiver;

/* With a plain CQ, and no builders. */
static struct end make_plain_end(void)
{
	struct end end = { .bytes = calloc(1, SIZE) };

	end.cq = (struct ibv_cq_ex *)ibv_create_cq(pd->context, 16, NULL, NULL, 0);
	end.qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = cq_of(&end),
							       .recv_cq = cq_of(&end),
							       .cap = { 4, 4, 1, 1, 0 },
							       .qp_type = IBV_QPT_RC,
							       .sq_sig_all = 1 });
	end.mr = ibv_reg_mr(pd, end.bytes, SIZE, REMOTE);
	require(end.qp && end.mr);
	return end;
}

static void connect_ends(void)
{
	connect_to(&sender, receiver.qp->qp_num);
	connect_to(&receiver, sender.qp->qp_num);
}

static void set_up(void)
{
	pd = open_pd();
	require(pd);
	sender = make_plain_end();
	receiver = make_plain_end();
	connect_ends();
}

static void print_completion(const struct end *end)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq_of(end), 1, &wc)))
		sched_yield();
	require(count == 1);
	puts(ibv_wc_status_str(wc.status));
}

static void post_remote(enum ibv_wr_opcode opcode, uint32_t rkey, uint32_t offset)
{
	post(&sender,
	     (struct ibv_send_wr){ .opcode = opcode,
				   .wr.rdma = { (uintptr_t)receiver.bytes, rkey } },
	     offset, 512);
}

static void one_message(void)
{
	set_up();
	post_receive(&receiver, 512);
	post_send(&sender, 512);
	print_completion(&sender);
}

/* The CQ is asked for no field, and the layers need some. */
static void batch(void)
{
	pd = open_pd();
	sender = make_end(pd, REMOTE, NULL);
	receiver = make_end(pd, REMOTE, NULL);
	connect_ends();
	post_receive(&receiver, 512);

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sender.qp);

	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_sge(qp, sender.mr->lkey, (uintptr_t)sender.bytes, 512);
	require(!ibv_wr_complete(qp));
	while (ibv_start_poll(sender.cq, &(struct ibv_poll_cq_attr){ 0 }))
		sched_yield();
	puts(ibv_wc_status_str(sender.cq->status));
	ibv_end_poll(sender.cq);
	free_end(&sender);
	free_end(&receiver);
	close_pd(pd);
}

static void send_reuse(void)
{
	set_up();
	post_receive(&receiver, 512);
	memset(sender.bytes, 'a', 512);
	post_send(&sender, 512);
	memset(sender.bytes, 'b', 512);
	await_completion(&sender);
	await_completion(&receiver);
	printf("%c\n", receiver.bytes[0]);
}

static void dereg_inflight(void)
{
	set_up();
	post_remote(IBV_WR_RDMA_WRITE, receiver.mr->rkey, 0);
	require(!ibv_dereg_mr(sender.mr));
	print_completion(&sender);
}

static void read_fence(void)
{
	set_up();
	post_remote(IBV_WR_RDMA_READ, receiver.mr->rkey, 0);
	post_remote(IBV_WR_RDMA_WRITE, receiver.mr->rkey, 1024);
	await_completion(&sender);
	await_completion(&sender);
}

static void remapped(void)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS;

	set_up();
	sender.bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
	sender.mr = ibv_reg_mr(pd, sender.bytes, SIZE, LOCAL);
	require(sender.mr && mmap(sender.bytes, SIZE, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1,
				  0) == sender.bytes);
	post_remote(IBV_WR_RDMA_WRITE, receiver.mr->rkey, 0);
	print_completion(&sender);
}

/* The sender makes no further call. */
static void post_and_wait(void)
{
	set_up();
	memset(sender.bytes, 'a', 512);
	post_remote(IBV_WR_RDMA_WRITE, receiver.mr->rkey, 0);
	while (((volatile char *)receiver.bytes)[511] != 'a')
		usleep(100);
}

static void bad_lkey(void)
{
	set_up();
	sender.mr = &(struct ibv_mr){ .lkey = 0x7777700 };
	post_remote(IBV_WR_RDMA_WRITE, receiver.mr->rkey, 0);
	print_completion(&sender);
}

static void bad_range(void)
{
	set_up();
	post_remote(IBV_WR_RDMA_WRITE, receiver.mr->rkey, SIZE - 8);
	print_completion(&sender);
}

static void bad_rkey(void)
{
	set_up();
	post_remote(IBV_WR_RDMA_WRITE, 0x7777700, 0);
	print_completion(&sender);
}

static void bad_mask(void)
{
	pd = open_pd();
	sender = make_plain_end();
	errno = 0;
	require(ibv_modify_qp(
			sender.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = 1 },
			IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY) == EINVAL);
	require(errno == EINVAL && sender.qp->state == IBV_QPS_RESET);
}

static void memlock(void)
{
	pd = open_pd();
	require(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ SIZE, SIZE }));
	require(geteuid() || !seteuid(65534));

	void *bytes = malloc(4 * (size_t)SIZE);

	require(!ibv_reg_mr(pd, bytes, 4 * (size_t)SIZE, LOCAL) && errno == ENOMEM);
	free(bytes);
}

/* As a vendor's call does, this makes and uses objects where no layer sees it. */
static void behind_our_back(void)
{
	Dl_info system;

	set_up();
	require(dladdr(dlsym(RTLD_DEFAULT, "ibv_get_sysfs_path"), &system));

	__typeof__(dlopen) *open = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlopen");
	__typeof__(ibv_reg_mr_iova2) *reg_mr =
		dlsym(open(system.dli_fname, RTLD_NOW), "ibv_reg_mr_iova2");

	require(reg_mr != ibv_reg_mr_iova2 && !ibv_dereg_mr(sender.mr));
	sender.mr = reg_mr(pd, sender.bytes, SIZE, (uintptr_t)sender.bytes, LOCAL);
	post_remote(IBV_WR_RDMA_WRITE, receiver.mr->rkey, 0);
	print_completion(&sender);
	require(!ibv_dereg_mr(sender.mr));
}

/* As NCCL does. */
static void opened_by_hand(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	__typeof__(ibv_alloc_pd) *alloc_pd = dlvsym(library, "ibv_alloc_pd", "IBVERBS_1.1");

	require(alloc_pd && dlsym(library, "ibv_get_sysfs_path"));
	pd = open_pd();
	puts(alloc_pd(pd->context) ? "allocated" : strerror(errno));
}

static void where_posts_go(void)
{
	Dl_info post, poll;

	pd = open_pd();
	require(dladdr(pd->context->ops.post_send, &post) &&
		dladdr(pd->context->ops.poll_cq, &poll));
	printf("%s %s\n", basename(post.dli_fname), basename(poll.dli_fname));
}

static void limits(void)
{
	struct ibv_device_attr_ex attr;
	struct ibv_cq *cq, *last = NULL;
	int count = 0;

	pd = open_pd();
	require(!ibv_query_device_ex(pd->context, NULL, &attr));
	printf("%d CQs of %d\n", attr.orig_attr.max_cq, attr.orig_attr.max_cqe);
	require(!ibv_create_cq(pd->context, attr.orig_attr.max_cqe + 1, NULL, NULL, 0));
	require(errno == EINVAL);
	for (; count < 100 && (cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0)); count++)
		last = cq;
	printf("%d made: %s\n", count, strerror(errno));
	require(last && !ibv_destroy_cq(last) && ibv_create_cq(pd->context, 1, NULL, NULL, 0));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "one_message", one_message },
		{ "batch", batch },
		{ "send_reuse", send_reuse },
		{ "dereg_inflight", dereg_inflight },
		{ "read_fence", read_fence },
		{ "remapped", remapped },
		{ "post_and_wait", post_and_wait },
		{ "bad_lkey", bad_lkey },
		{ "bad_range", bad_range },
		{ "bad_rkey", bad_rkey },
		{ "bad_mask", bad_mask },
		{ "memlock", memlock },
		{ "behind_our_back", behind_our_back },
		{ "opened_by_hand", opened_by_hand },
		{ "where_posts_go", where_posts_go },
		{ "limits", limits },
		{ 0 },
	};

	require(argc > 1);
	alarm(30);
	return run_scenarios(argv, scenarios);
}
