/* A process that is killed at any moment costs the others error completions, and nothing more. */
#include "verbs/memory_kinds.h"
#include "verbs/pair.h"

#include <stdatomic.h>
#include <unistd.h>

enum {
	SIZE = 64 << 10,
	ROUNDS = 10,
};

static void kill_soon(struct peer *victim)
{
	sleep_us(random_size(1500));
	peer_kill(victim);
}

/* Runs random requests until one fails, and returns its status. */
static enum ibv_wc_status request_until_failure(struct endpoint *endpoint)
{
	struct ibv_wc wc;

	do {
		enum ibv_wr_opcode opcode =
			rc_operations[random_below(COUNT_OF(rc_operations))].opcode;
		struct wait wait = { 0 };

		post_op(endpoint, opcode, is_atomic(opcode) ? 8 : (uint32_t)random_size(SIZE));
		do {
			struct ibv_sge all = buffer_sge(endpoint, 0, SIZE);

			while (ibv_poll_cq(endpoint->recv_cq, 1, &wc) == 1)
				REQUIRE(!wc.status || wc.status == IBV_WC_WR_FLUSH_ERR);
			while (try_post_receive(endpoint, 0, &all, 1) == 0)
				continue;
			REQUIRE(keep_waiting(&wait));
		} while (ibv_poll_cq(endpoint->send_cq, 1, &wc) == 0);
	} while (wc.status == IBV_WC_SUCCESS);
	return wc.status;
}

static struct endpoint *open_fighter(const struct memory_kind *memory)
{
	struct endpoint *endpoint = ENDPOINT(.buffer = memory->allocate(SIZE), .size = SIZE);

	give_up_quickly(endpoint);
	return endpoint;
}

static void request_until_killed(struct peer *parent, const void *memory)
{
	struct endpoint *endpoint = open_fighter(memory);

	connect_peer(endpoint, parent);
	FAIL("a request ended with status %d", request_until_failure(endpoint));
}

struct duel {
	struct endpoint *survivor;
	struct peer *victim;
	uint64_t delay_us;
	enum ibv_wc_status status;
};

static void survive_or_kill(size_t index, void *argument)
{
	struct duel *duel = argument;

	if (index) {
		sleep_us(duel->delay_us);
		peer_kill(duel->victim);
	} else {
		duel->status = request_until_failure(duel->survivor);
	}
}

TEST_EACH(the_survivor_of_two_way_traffic_runs_out_of_retries, memory_kinds)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct duel duel = { .victim = peer_start(request_until_killed, row),
				     .delay_us = random_size(3000) };

		duel.survivor = open_fighter(row);
		connect_peer(duel.survivor, duel.victim);
		run_threads(2, survive_or_kill, &duel);
		assert_int_equal(duel.status, IBV_WC_RETRY_EXC_ERR);
		expect_state(duel.survivor, IBV_QPS_ERR);
		assert_int_equal(release_all(), 0);
	}
}

static void connect_and_linger(struct peer *parent, const void *argument)
{
	const struct service *service = argument;

	connect_peer(ENDPOINT(.type = service->type), parent);
	peer_linger(parent);
}

TEST_EACH(a_dead_process_does_not_answer, rc_operations)
{
	struct peer *victim = peer_start(connect_and_linger, &services[0]);
	struct endpoint *a = ENDPOINT();

	give_up_quickly(a);
	connect_peer(a, victim);
	post_op(a, IBV_WR_RDMA_WRITE, (uint32_t)a->size);
	expect_send(a, IBV_WC_SUCCESS);
	peer_kill(victim);
	post_op(a, row->opcode, 8);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
}

TEST(a_send_that_waits_for_a_receive_fails_when_the_receiver_dies)
{
	struct peer *victim = peer_start(connect_and_linger, &services[0]);
	struct endpoint *a = ENDPOINT();

	give_up_quickly(a);
	connect_peer(a, victim);
	post_op(a, IBV_WR_SEND, 8);
	expect_no_completion(a->send_cq);
	peer_kill(victim);
	expect_send(a, IBV_WC_RETRY_EXC_ERR);
}

TEST_EACH(an_unreliable_sender_does_not_notice_a_death, unreliable_services)
{
	struct peer *victim = peer_start(connect_and_linger, row);
	struct endpoint *a = ENDPOINT(.type = row->type);

	connect_peer(a, victim);
	peer_kill(victim);
	post_op(a, IBV_WR_SEND, 8);
	expect_send(a, IBV_WC_SUCCESS);
}

static void add_until_killed(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT();

	(void)argument;
	connect_peer(a, parent);
	for (;;) {
		post_op(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
		expect_send(a, IBV_WC_SUCCESS);
	}
}

TEST_EACH(a_death_inside_an_atomic_leaves_the_word_usable, memory_kinds)
{
	_Atomic uint64_t *counter = row->allocate(SIZE);
	struct pair pair = { ENDPOINT(), ENDPOINT(.buffer = (void *)counter, .size = SIZE) };

	pair_connect(pair);
	for (int round = 0; round < ROUNDS; round++) {
		struct peer *victim = peer_start(add_until_killed, NULL);
		uint64_t before = *counter;

		connect_peer(ENDPOINT(.pd = pair.b->pd, .buffer = (void *)counter, .size = SIZE),
			     victim);
		WAIT_UNTIL(*counter != before);
		kill_soon(victim);
		/* The victim's last packet may still be on its way. */
		post_op(pair.a, IBV_WR_RDMA_READ, 8);
		expect_send(pair.a, IBV_WC_SUCCESS);
		before = *counter;
		post_op(pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
		expect_send(pair.a, IBV_WC_SUCCESS);
		assert_int_equal(*counter, before + 1);
	}
}

static void churn_until_killed(struct peer *parent, const void *argument)
{
	(void)argument;
	peer_sync(parent);
	for (;;) {
		struct pair pair = PAIR(.channel = true);

		expect_delivery(pair.a, pair.b);
		assert_int_equal(release_all(), 0);
	}
}

TEST(a_death_while_creating_or_destroying_leaves_the_fabric_usable)
{
	struct pair old = PAIR();

	for (int round = 0; round < 3 * ROUNDS; round++) {
		struct peer *victim = peer_start(churn_until_killed, NULL);

		peer_sync(victim);
		sleep_us(random_below(4000));
		peer_kill(victim);
		expect_delivery(old.a, old.b);
	}

	struct pair fresh = PAIR();

	expect_delivery(fresh.a, fresh.b);
}

enum {
	SENDERS = 3,
	SLOTS = 15,
	SLOT_SIZE = 8192,
};

/* Many senders, one SRQ and one CQ. A message is the pattern of its sender's count so far. */
struct server {
	struct endpoint *hub;
	bool posted[SLOTS];
	struct client {
		struct peer *process;
		struct endpoint *endpoint;
		uint32_t received;
	} clients[SENDERS];
};

static void send_until_killed(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT();

	(void)argument;
	connect_peer(a, parent);
	for (uint32_t count = 0;; count++) {
		uint32_t length = 8 + (uint32_t)random_size(SLOT_SIZE - 8);

		fill_pattern(a->buffer, length, count);
		post_op(a, IBV_WR_SEND, length);
		expect_send(a, IBV_WC_SUCCESS);
	}
}

static void post_slot(struct server *server, size_t slot)
{
	struct ibv_sge sge = buffer_sge(server->hub, slot * SLOT_SIZE, SLOT_SIZE);

	assert_int_equal(try_post_receive(server->hub, slot, &sge, 1), 0);
	server->posted[slot] = true;
}

static struct ibv_wc take_slot(struct server *server)
{
	struct ibv_wc wc = next_completion(server->hub->recv_cq);

	REQUIRE(wc.wr_id < SLOTS && server->posted[wc.wr_id]);
	server->posted[wc.wr_id] = false;
	return wc;
}

static void serve_one(struct server *server)
{
	struct ibv_wc wc = take_slot(server);

	for (size_t i = 0; i < SENDERS; i++) {
		struct client *client = &server->clients[i];

		if (client->endpoint->qp->qp_num != wc.qp_num)
			continue;
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		expect_pattern(server->hub->buffer + wc.wr_id * SLOT_SIZE, wc.byte_len,
			       client->received++);
	}
	/* A dead client's last message may have been cut short. */
	REQUIRE(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_WR_FLUSH_ERR);
	post_slot(server, wc.wr_id);
}

static void start_client(const struct server *server, struct client *client)
{
	*client = (struct client){ .process = peer_start(send_until_killed, NULL) };
	client->endpoint = ENDPOINT(.srq = server->hub->srq, .recv_cq = server->hub->recv_cq);
	connect_peer(client->endpoint, client->process);
}

static void kill_client(const struct client *client)
{
	peer_kill(client->process);
	move_to(client->endpoint, IBV_QPS_ERR);
}

TEST(senders_that_die_on_a_shared_queue_lose_and_double_no_receive)
{
	struct ibv_srq *srq = make_srq(make_pd(open_device(0)), SLOTS, 1);
	struct server server = { .hub = ENDPOINT(.srq = srq, .size = (size_t)SLOTS * SLOT_SIZE) };
	struct endpoint *last_sender = ENDPOINT();

	connect_pair(last_sender, server.hub);
	for (size_t slot = 0; slot < SLOTS; slot++)
		post_slot(&server, slot);
	for (size_t i = 0; i < SENDERS; i++)
		start_client(&server, &server.clients[i]);
	for (int round = 0; round < 4 * ROUNDS; round++) {
		struct client *client = &server.clients[random_below(SENDERS)];

		for (size_t messages = random_below(100); messages; messages--)
			serve_one(&server);
		kill_client(client);
		start_client(&server, client);
	}
	for (size_t i = 0; i < SENDERS; i++)
		kill_client(&server.clients[i]);

	/* Every slot must come back: filled by now, flushed, or filled by the last sender. */
	for (size_t slot = 0; slot < SLOTS; slot++)
		post_op(last_sender, IBV_WR_SEND, 8);
	for (size_t slot = 0; slot < SLOTS; slot++)
		take_slot(&server);
	expect_no_completion(server.hub->recv_cq);
}

static void connect_and_fork(struct peer *parent, const void *argument)
{
	(void)argument;
	connect_peer(ENDPOINT(), parent);

	pid_t child = fork();

	REQUIRE(child >= 0);
	if (child)
		peer_sync(parent);
	peer_linger(parent);
	_exit(EXIT_SUCCESS);
}

TEST(a_death_is_noticed_although_a_forked_child_lives_on)
{
	struct peer *victim = peer_start(connect_and_fork, NULL);
	struct endpoint *a = ENDPOINT();
	/* The orphan lingers until this end of the socket is closed. */
	int lifeline = dup(peer_socket(victim));

	give_up_quickly(a);
	connect_peer(a, victim);
	peer_sync(victim);
	peer_kill(victim);
	post_op(a, IBV_WR_RDMA_WRITE, 8);

	enum ibv_wc_status status = next_completion(a->send_cq).status;

	close(lifeline);
	assert_int_equal(status, IBV_WC_RETRY_EXC_ERR);
}
