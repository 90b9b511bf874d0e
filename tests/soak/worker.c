#include "soak/worker.h"

#include <pthread.h>
#include <unistd.h>

struct board *board;
worker_id self;

static bool read_letters(const struct home *home)
{
	struct letter letter;
	bool any = false;

	for (; receive_letter(self % SEATS, &letter); any = true) {
		if (letter.kind == CALL)
			take_call(home, &letter);
		else if (letter.kind == ANSWER)
			take_answer(&letter);
		else if (letter.kind == HANG_UP)
			take_hang_up(home, &letter);
		else if (letter.kind == LOAN)
			take_loan(&letter);
		else
			take_returned_loan(&letter);
	}
	return any;
}

/* Returns whether anything is going on. */
static bool step(const struct home *home)
{
	bool is_busy = read_letters(home);

	poll_arrivals(home);
	for (unsigned seat = 0; seat < SEATS; seat++) {
		if (seat == self % SEATS)
			continue;
		is_busy |= step_session(home, seat);
		is_busy |= step_call(home, seat);
		is_busy |= step_loan(seat);
	}
	return is_busy;
}

static void *sleep_for_ever(void *unused)
{
	pause();
	return unused;
}

/* With a second thread, pages are shared in another way, or not at all. */
static void start_a_thread_if_odd(void)
{
	pthread_t thread;

	REQUIRE(self % 2 == 0 || !pthread_create(&thread, NULL, sleep_for_ever, NULL));
}

void work(struct peer *supervisor, const void *id)
{
	self = *(const worker_id *)id;
	random_restart(self);
	start_a_thread_if_odd();
	choose_fate();
	begin(JOINING);

	struct home home = { .pd = make_pd(open_device(0)) };
	struct seat *seat = &board->seats[self % SEATS];

	open_server(&home);
	while (!readable_within(peer_socket(supervisor), 0)) {
		bool is_closing = board->is_closing;
		uint64_t requests = board->requests;

		seat->is_idle = !step(&home) && is_closing;
		if (board->requests == requests)
			sleep_us(20);
	}
	peer_sync(supervisor);
	while (step(&home))
		;
	peer_sync(supervisor);
	release(open_device(0));
	peer_sync(supervisor);
	expect_no_leftovers(home.pd->context, SURVIVORS);
	peer_sync(supervisor);
	peer_linger(supervisor);
}
