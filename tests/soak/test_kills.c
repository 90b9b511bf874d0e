/*
 * Workers are killed at random moments, TEST_LENGTH times. The others never hang, crash or see
 * wrong bytes, and nothing stays behind. The seed fixes each worker's choices, but not the timing.
 */
#include "soak/worker.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
	USUAL_KILLS = 100,
	CALLS_IN_THE_CALM = 4,
};

static struct peer *workers[SEATS];

static void start_worker(worker_id id)
{
	board->seats[id % SEATS].worker = id;
	workers[id % SEATS] = peer_start(work, &id);
}

static void open_inboxes(void)
{
	for (struct seat *seat = board->seats; seat < board->seats + SEATS; seat++)
		REQUIRE(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, seat->inbox));
}

/* Returns the seat of the next worker to die. */
static unsigned await_death(void)
{
	struct pollfd lines[SEATS];
	unsigned seat = 0;

	for (unsigned i = 0; i < SEATS; i++)
		lines[i] = (struct pollfd){ peer_socket(workers[i]), POLLIN, 0 };
	if (poll(lines, SEATS, 2 * PATIENCE_MS) <= 0)
		FAIL("the workers hang");
	while (!lines[seat].revents)
		seat++;
	peer_kill(workers[seat]);
	REQUIRE(is_doomed(board->seats[seat].worker));
	return seat;
}

static void storm(size_t kills)
{
	unsigned during[ACTIVITIES] = { 0 };

	for (size_t kill = 0; kill < kills; kill++) {
		note_case("kill %zu", kill);
		keep_watchdog_away();

		unsigned seat = await_death();

		during[board->seats[seat].doing]++;
		start_worker(board->seats[seat].worker + SEATS);
	}
	print_message("Killed while joining %u, registering %u, connecting %u, posting %u, polling "
		      "%u, importing %u, destroying %u\n",
		      during[JOINING], during[REGISTERING], during[CONNECTING], during[POSTING],
		      during[POLLING], during[IMPORTING], during[DESTROYING]);
	for (unsigned seat = SURVIVORS; seat < SEATS; seat++) {
		board->seats[seat].doomed = UINT32_MAX;
		peer_kill(workers[seat]);
		board->seats[seat].worker = 0;
	}
}

static void sync_survivors(void)
{
	for (unsigned seat = 0; seat < SURVIVORS; seat++)
		peer_sync(workers[seat]);
}

static bool all_idle(void)
{
	for (unsigned seat = 0; seat < SURVIVORS; seat++) {
		if (!board->seats[seat].is_idle)
			return false;
	}
	return true;
}

static void calm(void)
{
	struct letter letter;

	note_case("the calm");
	board->is_calm = true;
	for (const struct seat *seat = board->seats; seat < board->seats + SURVIVORS; seat++)
		WAIT_UNTIL(seat->calm_calls >= CALLS_IN_THE_CALM && seat->calm_loans);
	board->is_closing = true;
	WAIT_UNTIL(all_idle());
	/* A descriptor in an unread letter keeps its context alive. */
	for (unsigned seat = SURVIVORS; seat < SEATS; seat++)
		REQUIRE(!receive_letter(seat, &letter));
}

TEST(kills_at_random_moments_harm_nobody_and_leave_nothing)
{
	setenv("VERBENA_QUIET", "1", 0);
	board = shared_memory(sizeof(*board));
	open_inboxes();
	for (worker_id id = SEATS; id < 2 * SEATS; id++)
		start_worker(id);
	storm(test_length(USUAL_KILLS));
	calm();
	print_message("%ju requests and %ju loans were checked, and %ju errors excused\n",
		      (uintmax_t)board->requests, (uintmax_t)board->imports,
		      (uintmax_t)board->errors);

	/* They finish, open and close the device, look for leftovers, and say so. */
	for (int stage = 0; stage < 4; stage++)
		sync_survivors();

	struct ibv_context *next_user = open_device(0);

	for (unsigned seat = 0; seat < SURVIVORS; seat++)
		peer_kill(workers[seat]);
	release(open_device(0));
	expect_no_leftovers(next_user, 1);
}
