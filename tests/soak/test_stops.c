/*
 * A victim is stopped or killed at a random moment, TEST_LENGTH times. Each time, this process has
 * to finish every chore before the victim may go on, so a wait for the victim is a hang. This
 * process also keeps the hub: an SRQ and a CQ that both send to, and a word for each one's atomics.
 */
#include "soak/chores.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum {
	USUAL_STOPS = 120,
	STOPS_FOR_A_KILL = 8,
	LONGEST_RUN_US = 400,
	RECEIVES = 16,
	PAGE = 4096,
};

/* What this process and the victim share, apart from Verbena. */
static struct orders {
	_Atomic size_t chore;
	_Atomic uint64_t begun; /* chores, by the victim */
} * orders;

static struct hub {
	struct ibv_pd *pd;
	struct ibv_srq *srq;
	struct ibv_cq *cq;
	struct ibv_mr *receives;
	struct line {
		struct endpoint *endpoint;
		uint32_t notes;
		uint64_t *count;
		bool is_closing;
	} own, victims;
} hub;

static uint8_t *receive_buffer(uint64_t index)
{
	return (uint8_t *)hub.receives->addr + index * LONGEST_NOTE;
}

static void repost(uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)receive_buffer(index), LONGEST_NOTE, hub.receives->lkey };

	REQUIRE(!try_post_receive(hub.own.endpoint, index, &sge, 1));
}

/* Each line's notes arrive whole, once and in order. */
static void serve_hub(void)
{
	struct ibv_wc arrival;

	for (int i = 0; i < RECEIVES && ibv_poll_cq(hub.cq, 1, &arrival); i++) {
		struct line *line =
			arrival.qp_num == hub.own.endpoint->qp->qp_num ? &hub.own : &hub.victims;

		/* A victim that is killed within a message has taken a receive. */
		if (arrival.status != IBV_WC_WR_FLUSH_ERR || !line->is_closing) {
			assert_int_equal(arrival.status, IBV_WC_SUCCESS);
			assert_int_equal(arrival.imm_data, line->notes++);
			expect_pattern(receive_buffer(arrival.wr_id), arrival.byte_len,
				       arrival.byte_len);
		}
		repost(arrival.wr_id);
	}
}

/* A whole page could be shared, and part of one cannot, so their atomics are done differently. */
static void open_line(struct line *line)
{
	if (!line->count)
		line->count = map_memory(PAGE, MAP_PRIVATE);
	*line->count = 0;
	line->notes = 0;
	line->is_closing = false;
	line->endpoint = ENDPOINT(.pd = hub.pd, .srq = hub.srq, .recv_cq = hub.cq,
				  .buffer = line->count, .size = random_below(2) ? PAGE : PAGE / 2);
}

static void open_hub(void)
{
	size_t size = (size_t)RECEIVES * LONGEST_NOTE;

	hub.pd = make_pd(open_device(0));
	hub.srq = make_srq(hub.pd, RECEIVES, 1);
	hub.cq = make_cq(hub.pd->context, RECEIVES);
	hub.receives = make_mr(hub.pd, heap_memory(size), size, IBV_ACCESS_LOCAL_WRITE);
	open_line(&hub.own);
	for (uint64_t i = 0; i < RECEIVES; i++)
		repost(i);
}

static void do_chores(struct peer *parent, const void *seed)
{
	random_restart(*(const uint64_t *)seed);

	struct workshop shop = workshop_open();

	connect_peer(shop.to_hub, parent);
	for (;;) {
		size_t chore = orders->chore;

		orders->begun++;
		chores[chore].run(&shop);
	}
}

static struct peer *start_victim(void)
{
	uint64_t seed = random_next();
	struct peer *victim = peer_start(do_chores, &seed);

	open_line(&hub.victims);
	connect_peer(hub.victims.endpoint, victim);
	return victim;
}

static void close_victims_line(void)
{
	struct endpoint *endpoint = hub.victims.endpoint;

	/* Or the receives that the QP has taken would go with it. */
	hub.victims.is_closing = true;
	move_to(endpoint, IBV_QPS_ERR);
	expect_event(endpoint->context, IBV_EVENT_QP_LAST_WQE_REACHED);
	serve_hub();
	release(endpoint->qp);
	release(endpoint->send_cq);
	release(endpoint->mr);
	release(endpoint);
}

static void let_victim_begin(size_t chore)
{
	orders->chore = chore;

	uint64_t begun = orders->begun;

	WAIT_UNTIL((serve_hub(), orders->begun > begun + 1));
	serve_hub();
	sleep_us(random_below(LONGEST_RUN_US));
}

TEST(a_process_that_is_stopped_or_killed_delays_no_bystander)
{
	orders = shared_memory(sizeof(*orders));
	open_hub();

	struct workshop shop = workshop_open();
	struct peer *victim = start_victim();
	size_t stops = test_length(USUAL_STOPS), kills = 0;

	shop.while_waiting = serve_hub;
	connect_pair(shop.to_hub, hub.own.endpoint);
	for (size_t stop = 0; stop < stops; stop++) {
		size_t chore = random_below(chore_count);
		bool is_killed = !random_below(STOPS_FOR_A_KILL);

		keep_watchdog_away();
		let_victim_begin(chore);
		(is_killed ? peer_kill : peer_stop)(victim);
		for (const struct chore *own = chores; own < chores + chore_count; own++) {
			note_case("stop %zu: %s, beside a victim that was %s", stop, own->name,
				  chores[chore].name);
			own->run(&shop);
		}
		WAIT_UNTIL((serve_hub(), hub.own.notes == shop.notes_sent));
		if (is_killed) {
			close_victims_line();
			victim = start_victim();
			kills++;
		} else {
			peer_continue(victim);
		}
	}
	peer_kill(victim);
	print_message("%zu stops and %zu kills\n", stops - kills, kills);
}
