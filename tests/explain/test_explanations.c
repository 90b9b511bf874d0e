/* What a failed request, a fatal event and a refused ibv_modify_qp print. */
#include <inttypes.h>
#include <unistd.h>

#include "support/listen.h"

static struct endpoint *a, *b;

static void open_pair(void)
{
	start_listening();
	a = ENDPOINT();
	b = ENDPOINT();
}

static void open_connected_pair(void)
{
	open_pair();
	connect_pair(a, b);
}

static void fail_with_rkey(enum ibv_wr_opcode opcode, const void *address, uint32_t rkey)
{
	struct request request = make_request(a, opcode, 8);

	set_target(&request, (uintptr_t)address, rkey);
	post(a, request);
	expect_send(a, IBV_WC_REM_ACCESS_ERR);
}

TEST(an_rkey_of_another_pd_is_explained_at_both_ends)
{
	open_connected_pair();

	struct ibv_pd *other = make_pd(b->context);
	struct ibv_mr *mr = make_mr(other, b->buffer, 64, FULL_ACCESS);

	fail_with_rkey(IBV_WR_RDMA_WRITE, b->buffer, mr->rkey);
	expect_line("%s: REM_ACCESS_ERR on RDMA_WRITE of 8 bytes, wr_id 1: at peer %s, rkey %#x "
		    "(MR of pid %d *, 64 bytes at %p, access LOCAL_WRITE|REMOTE_WRITE|REMOTE_READ|"
		    "REMOTE_ATOMIC) belongs to PD %#x, but the queue is in PD %#x",
		    own_name(a), own_name(b), mr->rkey, getpid(), (void *)b->buffer, other->handle,
		    b->pd->handle);
	expect_line("%s: event QP_ACCESS_ERR on a request from QP %#x: rkey %#x * belongs to PD *",
		    own_name(b), a->qp->qp_num, mr->rkey);
	assert_int_equal(count_lines(), 2);
}

TEST(an_rkey_of_another_device)
{
	open_connected_pair();

	struct ibv_mr *mr = make_mr(make_pd(open_device(1)), b->buffer, 64, FULL_ACCESS);

	fail_with_rkey(IBV_WR_RDMA_READ, b->buffer, mr->rkey);
	expect_line(
		"%s: REM_ACCESS_ERR on RDMA_READ * rkey %#x * is registered on device verbena1, "
		"but the QP is on verbena0",
		own_name(a), mr->rkey);
}

TEST(an_rkey_without_the_right)
{
	open_connected_pair();
	fail_with_rkey(IBV_WR_RDMA_WRITE, b->buffer,
		       make_mr(b->pd, b->buffer, 64, IBV_ACCESS_REMOTE_READ)->rkey);
	expect_line("%s: * access REMOTE_READ) lacks REMOTE_WRITE", own_name(a));
}

TEST(a_range_past_the_end)
{
	open_connected_pair();
	fail_with_rkey(IBV_WR_RDMA_WRITE, b->buffer + 59,
		       make_mr(b->pd, b->buffer, 64, FULL_ACCESS)->rkey);
	expect_line("%s: * does not cover 8 bytes at %p: they end 3 past it", own_name(a),
		    (void *)(b->buffer + 59));
}

static void deregister_early(struct peer *parent, const void *unused)
{
	struct endpoint *own = ENDPOINT();

	(void)unused;
	connect_peer(own, parent);
	release(own->mr);
	peer_sync(parent);
	expect_event(own->context, IBV_EVENT_QP_ACCESS_ERR);
	peer_linger(parent);
}

TEST(an_rkey_that_another_process_has_deregistered)
{
	start_listening();

	struct peer *peer = peer_start(deregister_early, NULL);

	a = ENDPOINT();
	connect_peer(a, peer);
	peer_sync(peer);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	expect_send(a, IBV_WC_REM_ACCESS_ERR);

	const char *remote = name_of(a->remote.qpn, peer_pid(peer));

	expect_line("%s: * at peer %s, rkey %#x (16384 bytes at 0x%" PRIx64
		    ") was deregistered *s ago by pid %d (*)",
		    own_name(a), remote, a->remote.rkey, a->remote.buffer, peer_pid(peer));
	expect_line("%s: event QP_ACCESS_ERR * was deregistered *", remote);
}

TEST(a_qp_without_the_right)
{
	open_pair();
	b->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
	connect_pair(a, b);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	expect_send(a, IBV_WC_REM_INV_REQ_ERR);
	expect_line("%s: * its qp_access_flags (REMOTE_READ) lack REMOTE_WRITE", own_name(a));
}

TEST(a_misaligned_atomic)
{
	open_connected_pair();

	struct request request = make_request(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);

	set_target(&request, a->remote.buffer + 4, a->remote.rkey);
	post(a, request);
	expect_send(a, IBV_WC_REM_INV_REQ_ERR);
	expect_line("%s: REM_INV_REQ_ERR on ATOMIC_FETCH_AND_ADD * remote address %p is not "
		    "aligned to 8 bytes",
		    own_name(a), (void *)(b->buffer + 4));
	expect_line("%s: event QP_REQ_ERR * not aligned to 8 bytes", own_name(b));
}

TEST(unequal_mtus)
{
	open_pair();
	a->attr.path_mtu = IBV_MTU_1024;
	b->attr.path_mtu = IBV_MTU_512;
	connect_pair(a, b);
	post_op(a, IBV_WR_RDMA_WRITE, 2048);
	expect_send(a, IBV_WC_REM_INV_REQ_ERR);
	expect_line("%s: * its path_mtu is 512 and the sender's is 1024", own_name(a));
}

TEST(an_unsignaled_send_with_a_bad_lkey)
{
	open_connected_pair();

	struct request request = make_request(a, IBV_WR_SEND, 8);

	request.wr.send_flags = 0;
	request.sge.lkey = 0;
	post(a, request);
	expect_send(a, IBV_WC_LOC_PROT_ERR);
	expect_line(
		"%s: LOC_PROT_ERR on SEND of 8 bytes, wr_id 1: in sg_list?0?, lkey 0x0 is not *",
		own_name(a));
	assert_int_equal(count_lines(), 1);
}

TEST(a_receive_with_a_bad_lkey)
{
	open_connected_pair();

	struct ibv_mr *mr = make_mr(b->pd, b->buffer, 64, 0);

	post_receive_into(b, (struct ibv_sge){ (uintptr_t)b->buffer, 64, mr->lkey });
	post_op(a, IBV_WR_SEND, 8);
	expect_receive(b, IBV_WC_LOC_PROT_ERR);
	expect_send(a, IBV_WC_REM_OP_ERR);
	assert_int_equal(count_lines(), 2);
	expect_line("%s: LOC_PROT_ERR on a message from QP %#x: receive wr_id 1: in sg_list?0?, "
		    "lkey %#x * access none) lacks LOCAL_WRITE",
		    own_name(b), a->qp->qp_num, mr->lkey);
	expect_line("%s: REM_OP_ERR on SEND * at peer %s, receive wr_id 1: * lacks LOCAL_WRITE",
		    own_name(a), own_name(b));
}

TEST(a_receive_that_is_too_short)
{
	open_connected_pair();
	post_receive(b, 10);
	post_op(a, IBV_WR_SEND, 11);
	expect_send(a, IBV_WC_REM_INV_REQ_ERR);
	expect_line("%s: * room for 10 bytes, but the message has 11", own_name(a));
	expect_line("%s: LOC_LEN_ERR * room for 10 bytes, but the message has 11", own_name(b));
}

TEST(no_receive_posted)
{
	open_pair();
	a->attr.rnr_retry = 0;
	b->attr.min_rnr_timer = 12;
	connect_pair(a, b);
	post_op(a, IBV_WR_SEND, 8);
	expect_send(a, IBV_WC_RNR_RETRY_EXC_ERR);
	expect_line("%s: RNR_RETRY_EXC_ERR on SEND * peer %s had no receive posted (rnr_retry 0, "
		    "its min_rnr_timer 640 us*",
		    own_name(a), own_name(b));
}

TEST(a_destroyed_peer_is_explained_once)
{
	open_pair();
	a->attr.timeout = 10;
	a->attr.retry_cnt = 7;
	connect_pair(a, b);
	release(b->qp);
	post_op(a, IBV_WR_SEND, 8);
	post_op(a, IBV_WR_SEND, 8);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
	expect_send(a, IBV_WC_WR_FLUSH_ERR);
	expect_line("%s: RETRY_EXC_ERR on SEND of 8 bytes, wr_id 1: peer QP %#x at * was destroyed "
		    "*s ago by pid %d (*) (timeout 10 and retry_cnt 7 allow 33.6 ms)",
		    own_name(a), a->remote.qpn, getpid());
	assert_int_equal(count_lines(), 1);
}

static void connect_and_linger(struct peer *parent, const void *unused)
{
	(void)unused;
	connect_peer(ENDPOINT(), parent);
	peer_linger(parent);
}

static void run_out_of_retries(void)
{
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
}

TEST(a_killed_peer)
{
	start_listening();

	struct peer *peer = peer_start(connect_and_linger, NULL);

	a = ENDPOINT();
	give_up_quickly(a);
	connect_peer(a, peer);
	peer_kill(peer);
	run_out_of_retries();
	expect_line("%s: RETRY_EXC_ERR * peer QP %#x * its process has ended*", own_name(a),
		    a->remote.qpn);
}

TEST(a_peer_in_the_wrong_state)
{
	open_pair();
	give_up_quickly(a);
	move_to(b, IBV_QPS_INIT);
	connect_to(a, endpoint_address(b));
	run_out_of_retries();
	expect_line("%s: * peer %s is in state INIT, not RTR or RTS *", own_name(a), own_name(b));
}

TEST(a_qp_that_is_its_own_peer_is_not_blamed_for_the_state_that_it_ends_in)
{
	open_pair();

	struct address wrong = endpoint_address(a);

	wrong.psn = (wrong.psn - 5) & 0xffffff;
	give_up_quickly(a);
	connect_to(a, wrong);
	run_out_of_retries();
	expect_line("%s: * peer %s expects PSN %#x, *", own_name(a), own_name(a), wrong.psn);
}

TEST(a_peer_that_expects_another_psn)
{
	open_pair();

	struct address wrong = endpoint_address(a);
	uint32_t psn = wrong.psn;

	wrong.psn = (psn - 5) & 0xffffff;
	give_up_quickly(a);
	connect_to(b, wrong);
	connect_to(a, endpoint_address(b));
	run_out_of_retries();
	expect_line("%s: * peer %s expects PSN 0x%x, not 0x%x: *", own_name(a), own_name(b),
		    wrong.psn, psn);
}

TEST(a_reset_qp_is_explained_afresh)
{
	open_connected_pair();
	fail_with_rkey(IBV_WR_RDMA_WRITE, b->buffer - 1, b->mr->rkey);
	move_to(a, IBV_QPS_RESET);
	move_to(b, IBV_QPS_RESET);
	connect_pair(a, b);
	fail_with_rkey(IBV_WR_RDMA_WRITE, b->buffer - 2, b->mr->rkey);
	expect_line("%s: * they start 2 before it", own_name(a));
	expect_line("%s: * they start 2 before it", own_name(b));
	assert_int_equal(count_lines(), 4);
}

TEST(an_overrun_cq)
{
	start_listening();

	struct ibv_context *context = open_device(0);
	struct ibv_cq *cq = make_cq(context, 3);

	a = ENDPOINT(.context = context, .send_cq = cq);
	connect_pair(a, ENDPOINT());
	for (int i = 0; i <= cq->cqe; i++)
		post_op(a, IBV_WR_RDMA_WRITE, 8);
	expect_event(context, IBV_EVENT_CQ_ERR);
	expect_line("CQ %#x of pid %d *: event CQ_ERR: it overran its %d entries*", cq->handle,
		    getpid(), cq->cqe);
}

static void expect_refusal_to_enter(enum ibv_qp_state state, int mask_change, const char *why)
{
	assert_int_equal(try_modify(a, state, required_mask(IBV_QPT_RC, state) ^ mask_change),
			 EINVAL);
	expect_line("%s: ibv_modify_qp refused %s", own_name(a), why);
}

TEST(a_refused_change_names_each_fault)
{
	open_pair();
	aim_at(a, endpoint_address(b));
	expect_refusal_to_enter(IBV_QPS_RTS, 0, "RESET to RTS *: there is no such change of state");
	move_to(a, IBV_QPS_INIT);
	expect_refusal_to_enter(IBV_QPS_RTR, IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_QKEY,
				"INIT to RTR on this RC QP: attr_mask lacks IBV_QP_RQ_PSN|"
				"IBV_QP_DEST_QPN; attr_mask may not have IBV_QP_QKEY");
	a->attr.ah_attr.is_global = 0;
	expect_refusal_to_enter(IBV_QPS_RTR, 0,
				"INIT to RTR *: ah_attr.is_global is 0, but a RoCE *");
	assert_int_equal(count_lines(), 3);
}

TEST(too_many_reads_in_flight)
{
	open_pair();

	int limit = device_limits(a->context).max_qp_init_rd_atom;

	aim_at(a, endpoint_address(b));
	move_to(a, IBV_QPS_RTR);
	a->attr.max_rd_atomic = (uint8_t)(limit + 1);
	expect_refusal_to_enter(IBV_QPS_RTS, 0, "RTR to RTS *");
	expect_line("*: max_rd_atomic %d is above the device's max_qp_init_rd_atom, %d", limit + 1,
		    limit);
}

TEST(teardown_and_probing_print_nothing)
{
	open_connected_pair();
	post_receive(a, 8);
	post_op(a, IBV_WR_SEND, 8);
	move_to(a, IBV_QPS_ERR);
	expect_send(a, IBV_WC_WR_FLUSH_ERR);
	expect_receive(a, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(try_modify(ENDPOINT(), IBV_QPS_ERR, IBV_QP_STATE), EINVAL);
	expect_refusal(ibv_create_cq(a->context, INT32_MAX, NULL, NULL, 0), EINVAL);
	assert_int_equal(count_lines(), 0);
}

int main(int argc, char **argv)
{
	setenv("VERBENA_DEVICES", "2", 1);
	return run_suite(argc, argv);
}
