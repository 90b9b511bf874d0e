/* XRC. A sender reaches any SRQ of a domain through one receiving QP, here called the gate. */
#include "extended/extended.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	LENGTH = 2 * PAGE + 5,
	NO_FILE = -1,
};

static struct ibv_xrcd *try_domain(struct ibv_context *context, int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = fd,
		.oflags = flags,
	};

	return ibv_open_xrcd(context, &attr);
}

static int dispose_domain(void *domain)
{
	return ibv_close_xrcd(domain);
}

/* Each on a context of its own. */
static struct ibv_xrcd *open_domain(int fd, int flags)
{
	return defer(dispose_domain, try_domain(open_device(0), fd, flags));
}

static int close_file(void *file)
{
	return fclose(file);
}

static int make_file(void)
{
	return fileno(defer(close_file, tmpfile()));
}

/* Another open file, with the same inode. */
static int reopen(int fd)
{
	char path[40];

	REQUIRE(snprintf(path, sizeof(path), "/proc/self/fd/%d", fd) > 0);
	return fileno(defer(close_file, fopen(path, "r")));
}

static struct ibv_srq_init_attr_ex srq_attributes(struct ibv_xrcd *domain, struct endpoint *inbox)
{
	return (struct ibv_srq_init_attr_ex){
		.attr = { .max_wr = 16, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = inbox->pd,
		.xrcd = domain,
		.cq = inbox->recv_cq,
	};
}

/* An endpoint with an XRC SRQ in place of its QP. */
static struct endpoint *make_inbox(struct ibv_xrcd *domain)
{
	struct endpoint *inbox = ENDPOINT(.context = domain->context);
	struct ibv_srq_init_attr_ex attr = srq_attributes(domain, inbox);

	release(inbox->qp);
	inbox->qp = NULL;
	inbox->srq = own_srq(ibv_create_srq_ex(domain->context, &attr));
	return inbox;
}

static uint32_t number_of(const struct endpoint *inbox)
{
	uint32_t number = 0;

	assert_int_equal(ibv_get_srq_num(inbox->srq, &number), 0);
	return number;
}

static struct endpoint *make_gate(struct ibv_xrcd *domain)
{
	struct endpoint *gate = ENDPOINT(.context = domain->context);
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = domain };

	release(gate->qp);
	gate->qp = own_qp(ibv_create_qp_ex(domain->context, &attr));
	return gate;
}

static struct ibv_qp *try_open(struct ibv_xrcd *domain, uint32_t qpn, enum ibv_qp_type type)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE |
			     IBV_QP_OPEN_ATTR_CONTEXT,
		.qp_num = qpn,
		.xrcd = domain,
		.qp_context = domain,
		.qp_type = type,
	};

	return ibv_open_qp(domain->context, &attr);
}

static struct ibv_qp *create_sending_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	init->qp_type = IBV_QPT_XRC_SEND;
	init->recv_cq = NULL;
	init->cap.max_recv_wr = init->cap.max_recv_sge = 0;
	return create_extended_qp(pd, init);
}

static void step(struct endpoint *endpoint, enum ibv_qp_state state, enum ibv_qp_type like)
{
	assert_int_equal(try_modify(endpoint, state, required_mask(like, state)), 0);
}

static void connect_gate(struct endpoint *gate, struct address sender)
{
	aim_at(gate, sender);
	step(gate, IBV_QPS_INIT, IBV_QPT_RC);
	step(gate, IBV_QPS_RTR, IBV_QPT_RC);
}

static void connect_sender(struct endpoint *sender, struct address gate)
{
	aim_at(sender, gate);
	step(sender, IBV_QPS_INIT, IBV_QPT_RC);
	step(sender, IBV_QPS_RTR, IBV_QPT_UC);
	step(sender, IBV_QPS_RTS, IBV_QPT_RC);
}

static struct endpoint *make_sender(void)
{
	struct endpoint *sender = ENDPOINT(.create_qp = create_sending_qp);

	sender->attr.timeout = 14;
	sender->attr.retry_cnt = 1;
	return sender;
}

static struct endpoint *sender_through(struct endpoint *gate)
{
	struct endpoint *sender = make_sender();

	connect_gate(gate, endpoint_address(sender));
	connect_sender(sender, endpoint_address(gate));
	return sender;
}

static struct request request_to(struct endpoint *sender, uint32_t srq, enum ibv_wr_opcode opcode,
				 uint32_t length)
{
	struct request request = make_request(sender, opcode, length);

	request.wr.qp_type.xrc.remote_srqn = srq;
	return request;
}

static enum ibv_wc_status send_to(struct endpoint *sender, uint32_t srq)
{
	fill_pattern(sender->buffer, LENGTH, srq);
	return outcome_of(sender, request_to(sender, srq, IBV_WR_SEND, LENGTH));
}

static void expect_mail(struct endpoint *inbox, uint32_t gate)
{
	struct ibv_wc wc = expect_receive(inbox, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_RECV);
	assert_int_equal(wc.byte_len, LENGTH);
	assert_int_equal(wc.qp_num, gate);
	expect_pattern(inbox->buffer, LENGTH, number_of(inbox));
}

static void await_mail(struct endpoint *inbox)
{
	memset(inbox->buffer, 0, LENGTH);
	post_receive_into(inbox, buffer_sge(inbox, 0, LENGTH));
}

static void expect_route(struct endpoint *sender, struct endpoint *inbox)
{
	await_mail(inbox);
	assert_int_equal(send_to(sender, number_of(inbox)), IBV_WC_SUCCESS);
	expect_mail(inbox, sender->remote.qpn);
}

TEST(the_srq_number_picks_the_receiver)
{
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *inboxes[] = { make_inbox(domain), make_inbox(domain), make_inbox(domain) };
	struct endpoint *sender = sender_through(make_gate(domain));

	assert_true(device_limits(domain->context).device_cap_flags & IBV_DEVICE_XRC);
	for (int turn = 0; turn < 40; turn++)
		expect_route(sender, inboxes[random_below(COUNT_OF(inboxes))]);
}

TEST(the_builders_take_an_srq_number)
{
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *inboxes[] = { make_inbox(domain), make_inbox(domain) };
	struct endpoint *sender = sender_through(make_gate(domain));
	struct ibv_qp_ex *qp = start_batch(sender);

	for (uint32_t i = 0; i < 2; i++) {
		await_mail(inboxes[i]);
		ibv_wr_send_imm(qp, i);
		ibv_wr_set_xrc_srqn(qp, number_of(inboxes[i]));
		ibv_wr_set_inline_data(qp, &i, sizeof(i));
	}
	assert_int_equal(ibv_wr_complete(qp), 0);
	for (uint32_t i = 0; i < 2; i++) {
		assert_int_equal(expect_receive(inboxes[i], IBV_WC_SUCCESS).imm_data, i);
		assert_memory_equal(inboxes[i]->buffer, &i, sizeof(i));
	}
}

TEST(one_sided_operations_use_the_pd_of_the_srq)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_ATOMIC_CMP_AND_SWP,
						      IBV_WR_ATOMIC_FETCH_AND_ADD,
						      IBV_WR_RDMA_READ };
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *inbox = make_inbox(domain), *other = make_inbox(domain);
	struct endpoint *sender = sender_through(make_gate(domain));
	uint32_t srq = number_of(inbox);

	sender->remote.buffer = (uintptr_t)inbox->buffer;
	sender->remote.rkey = inbox->mr->rkey;
	for (uint64_t i = 0; i < COUNT_OF(opcodes); i++) {
		assert_int_equal(outcome_of(sender, request_to(sender, srq, opcodes[i], 8)),
				 IBV_WC_SUCCESS);
		assert_memory_equal(sender->buffer, &i, sizeof(i));
	}
	await_mail(inbox);
	fill_pattern(sender->buffer, LENGTH, 1);
	post(sender, request_to(sender, srq, IBV_WR_RDMA_WRITE_WITH_IMM, LENGTH));
	expect_send(sender, IBV_WC_SUCCESS);
	assert_int_equal(expect_receive(inbox, IBV_WC_SUCCESS).opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	expect_pattern(inbox->buffer, LENGTH, 1);
	post(sender, request_to(sender, number_of(other), IBV_WR_RDMA_WRITE, 8));
	expect_send(sender, IBV_WC_REM_ACCESS_ERR);
}

TEST(a_send_waits_for_a_receive)
{
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *inbox = make_inbox(domain), *sender = sender_through(make_gate(domain));

	post(sender, request_to(sender, number_of(inbox), IBV_WR_SEND, 8));
	expect_no_completion(sender->send_cq);
	await_mail(inbox);
	expect_send(sender, IBV_WC_SUCCESS);
	expect_receive(inbox, IBV_WC_SUCCESS);
}

TEST(only_a_live_srq_of_the_domain_is_reached)
{
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *foreign = make_inbox(open_domain(NO_FILE, O_CREAT));
	struct endpoint *gone = make_inbox(domain);
	const uint32_t numbers[] = { number_of(foreign), number_of(gone), 0xffffff };

	await_mail(foreign);
	release(gone->srq);
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		assert_int_equal(send_to(sender_through(make_gate(domain)), numbers[i]),
				 IBV_WC_REM_INV_REQ_ERR);
	expect_no_completion(foreign->recv_cq);
}

TEST(each_half_has_only_its_own_queue)
{
	struct endpoint *gate = make_gate(open_domain(NO_FILE, O_CREAT));
	struct endpoint *sender = sender_through(gate);

	assert_int_equal(
		try_modify(gate, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_SQ_PSN), 0);
	assert_int_not_equal(try_post(gate, make_request(gate, IBV_WR_SEND, 0)), 0);
	assert_int_not_equal(try_post_receive(gate, 1, NULL, 0), 0);
	assert_int_not_equal(try_post_receive(sender, 1, NULL, 0), 0);
}

TEST(creation_needs_a_domain_and_a_cq)
{
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *inbox = make_inbox(domain);
	struct ibv_srq_init_attr_ex attr = srq_attributes(domain, inbox);
	struct ibv_qp_init_attr_ex gate = { .qp_type = IBV_QPT_XRC_RECV };
	uint32_t number;

	attr.comp_mask ^= IBV_SRQ_INIT_ATTR_XRCD;
	expect_refusal(ibv_create_srq_ex(domain->context, &attr), EINVAL);
	attr.comp_mask ^= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	expect_refusal(ibv_create_srq_ex(domain->context, &attr), EINVAL);
	expect_refusal(ibv_create_qp_ex(domain->context, &gate), EINVAL);
	assert_int_not_equal(ibv_get_srq_num(make_srq(inbox->pd, 4, 1), &number), 0);
}

TEST(a_domain_is_busy_while_in_use)
{
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *inbox = make_inbox(domain);

	assert_int_equal(ibv_close_xrcd(domain), EBUSY);
	assert_int_equal(ibv_destroy_cq(inbox->recv_cq), EBUSY);
	release(inbox->srq);

	struct endpoint *gate = make_gate(domain);

	assert_int_equal(ibv_close_xrcd(domain), EBUSY);
	release(gate->qp);
	release(domain);
}

TEST(the_flags_say_whether_the_domain_may_exist)
{
	struct ibv_context *context = open_device(0);
	int file = make_file();

	expect_failure(try_domain(context, file, 0));
	expect_failure(try_domain(context, NO_FILE, 0));
	expect_refusal(try_domain(context, 1 << 20, O_CREAT), EBADF);

	struct ibv_xrcd *first = open_domain(file, O_CREAT | O_EXCL);
	struct ibv_xrcd *second = open_domain(reopen(file), 0);

	release(first);
	expect_failure(try_domain(context, file, O_CREAT | O_EXCL));
	release(second);
	expect_failure(try_domain(context, file, 0));
	open_domain(file, O_CREAT | O_EXCL);
}

TEST(the_inode_names_the_domain)
{
	int file = make_file();
	struct endpoint *sender = sender_through(make_gate(open_domain(file, O_CREAT)));
	struct endpoint *foreign = make_inbox(open_domain(make_file(), O_CREAT));

	expect_route(sender, make_inbox(open_domain(reopen(file), O_CREAT)));
	await_mail(foreign);
	assert_int_equal(send_to(sender, number_of(foreign)), IBV_WC_REM_INV_REQ_ERR);
}

TEST(a_domain_outlives_the_descriptor_that_named_it)
{
	int file = make_file(), copy = dup(file);
	struct endpoint *sender = sender_through(make_gate(open_domain(copy, O_CREAT)));

	close(copy);
	expect_route(sender, make_inbox(open_domain(file, 0)));
}

TEST(opening_needs_the_right_domain_number_and_type)
{
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *gate = make_gate(domain);
	uint32_t qpn = gate->qp->qp_num;

	expect_failure(try_open(open_domain(NO_FILE, O_CREAT), qpn, IBV_QPT_XRC_RECV));
	expect_failure(try_open(domain, qpn, IBV_QPT_RC));
	expect_failure(try_open(domain, ENDPOINT()->qp->qp_num, IBV_QPT_XRC_RECV));
	expect_failure(try_open(domain, 0xffffff, IBV_QPT_XRC_RECV));
	release(gate->qp);
	expect_failure(try_open(domain, qpn, IBV_QPT_XRC_RECV));
}

TEST(a_gate_lasts_until_its_last_handle_goes)
{
	int file = make_file();
	struct ibv_xrcd *domain = open_domain(file, O_CREAT);
	struct endpoint *inbox = make_inbox(domain), *gate = make_gate(open_domain(file, 0));
	struct endpoint *sender = sender_through(gate);
	struct ibv_qp *opened = own_qp(try_open(domain, gate->qp->qp_num, IBV_QPT_XRC_RECV));

	assert_int_equal(opened->qp_num, gate->qp->qp_num);
	assert_int_equal(opened->qp_type, IBV_QPT_XRC_RECV);
	assert_ptr_equal(opened->qp_context, domain);
	assert_int_equal(query_qp(opened).qp_state, IBV_QPS_RTR);
	assert_int_equal(query_qp(opened).dest_qp_num, sender->qp->qp_num);
	release(gate->qp);
	expect_route(sender, inbox);
	release(opened);
	await_mail(inbox);
	assert_int_equal(send_to(sender, number_of(inbox)), IBV_WC_RETRY_EXC_ERR);
}

TEST(any_handle_modifies_the_gate)
{
	int file = make_file();
	struct ibv_xrcd *domain = open_domain(file, O_CREAT);
	struct endpoint *gate = make_gate(open_domain(file, 0)), opener = { .attr = gate->attr };
	struct endpoint *sender = make_sender();

	opener.qp = own_qp(try_open(domain, gate->qp->qp_num, IBV_QPT_XRC_RECV));
	connect_gate(&opener, endpoint_address(sender));
	connect_sender(sender, endpoint_address(gate));
	expect_state(gate, IBV_QPS_RTR);
	expect_route(sender, make_inbox(domain));
}

static void serve_inbox(struct peer *parent, const void *file)
{
	struct endpoint *inbox = make_inbox(open_domain(reopen(*(const int *)file), O_CREAT));

	await_mail(inbox);
	peer_tell(parent, number_of(inbox));
	expect_mail(inbox, (uint32_t)peer_hear(parent));
	peer_sync(parent);
	peer_linger(parent);
}

static void serve_gate(struct peer *parent, const void *file)
{
	struct endpoint *gate = make_gate(open_domain(reopen(*(const int *)file), O_CREAT));
	struct address address;

	peer_receive(parent, &address, sizeof(address));
	connect_gate(gate, address);
	address = endpoint_address(gate);
	peer_send(parent, &address, sizeof(address));
	peer_linger(parent);
}

static struct endpoint *sender_through_peer(struct peer *gate)
{
	struct endpoint *sender = make_sender();
	struct address address = endpoint_address(sender);

	peer_send(gate, &address, sizeof(address));
	peer_receive(gate, &address, sizeof(address));
	connect_sender(sender, address);
	return sender;
}

TEST(one_gate_serves_srqs_in_other_processes)
{
	int file = make_file();
	struct peer *gate = peer_start(serve_gate, &file);
	struct peer *inboxes[] = { peer_start(serve_inbox, &file), peer_start(serve_inbox, &file) };
	struct endpoint *sender = sender_through_peer(gate);
	uint32_t srq = 0;

	for (size_t i = 0; i < COUNT_OF(inboxes); i++) {
		srq = (uint32_t)peer_hear(inboxes[i]);
		assert_int_equal(send_to(sender, srq), IBV_WC_SUCCESS);
		peer_tell(inboxes[i], sender->remote.qpn);
		peer_sync(inboxes[i]);
	}
	peer_kill(inboxes[1]);
	assert_int_not_equal(send_to(sender, srq), IBV_WC_SUCCESS);
}

enum {
	BURST = 8,
	LONGEST_RUN_NS = 20000
};

static void send_until_stopped(struct peer *parent, const void *argument)
{
	struct sigevent stop = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGSTOP };
	struct endpoint *sender = sender_through_peer(parent);
	uint32_t srq = (uint32_t)peer_hear(parent);
	timer_t timer;

	(void)argument;
	REQUIRE(!timer_create(CLOCK_MONOTONIC, &stop, &timer));
	for (long delay; (delay = (long)peer_hear(parent));) {
		REQUIRE(!timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = delay },
				       NULL));
		for (int i = 0; i < BURST; i++)
			post(sender, request_to(sender, srq, IBV_WR_SEND, LENGTH));
		for (int i = 0; i < BURST; i++)
			expect_send(sender, IBV_WC_SUCCESS);
	}
	REQUIRE(!timer_delete(timer));
}

TEST(a_stopped_sender_delays_no_other_to_its_srq)
{
	/* On the wire the receiver's own threads deliver, and a stopped peer may time out. */
	if (link_is_wire())
		skip();

	struct peer *victim = peer_start(send_until_stopped, NULL);
	struct ibv_xrcd *domain = open_domain(NO_FILE, O_CREAT);
	struct endpoint *inbox = make_inbox(domain), *gate = make_gate(domain);
	struct endpoint *bystander = sender_through(make_gate(domain));
	struct address address;
	int status;

	peer_receive(victim, &address, sizeof(address));
	connect_gate(gate, address);
	address = endpoint_address(gate);
	peer_send(victim, &address, sizeof(address));
	peer_tell(victim, number_of(inbox));
	for (size_t round = test_length(200); round--;) {
		for (int i = 0; i <= BURST; i++)
			await_mail(inbox);
		peer_tell(victim, random_between(1, LONGEST_RUN_NS));
		REQUIRE(waitpid(peer_pid(victim), &status, WUNTRACED) > 0 && WIFSTOPPED(status));
		assert_int_equal(send_to(bystander, number_of(inbox)), IBV_WC_SUCCESS);
		peer_continue(victim);
		for (int i = 0; i <= BURST; i++)
			expect_receive(inbox, IBV_WC_SUCCESS);
	}
	peer_tell(victim, 0);
	peer_join(victim);
}

static const struct {
	const char *name;
	void (*end)(struct peer *peer);
} endings[] = { { "exits", peer_join }, { "is killed", peer_kill } };

TEST_EACH(an_opened_gate_outlives_its_maker, endings)
{
	int file = make_file();
	struct peer *maker = peer_start(serve_gate, &file);
	struct endpoint *sender = sender_through_peer(maker);
	struct ibv_xrcd *domain = open_domain(file, 0);
	struct ibv_qp *opened = own_qp(try_open(domain, sender->remote.qpn, IBV_QPT_XRC_RECV));

	row->end(maker);
	expect_route(sender, make_inbox(domain));
	release(opened);
	expect_failure(try_open(domain, sender->remote.qpn, IBV_QPT_XRC_RECV));
}

TEST_EACH(a_domain_goes_with_its_last_process, endings)
{
	int file = make_file();
	struct peer *maker = peer_start(serve_gate, &file);
	struct endpoint *sender = sender_through_peer(maker);

	expect_failure(try_domain(sender->context, file, O_CREAT | O_EXCL));
	row->end(maker);
	expect_failure(try_open(open_domain(file, O_CREAT | O_EXCL), sender->remote.qpn,
				IBV_QPT_XRC_RECV));
}
