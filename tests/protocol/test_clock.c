/* The clock that a test drives: timers and retry timeouts follow it, and not the time of day. */
#include "base/clock.h"
#include "fabric/service.h"
#include "protocol/rig.h"

#define HOUR (3600 * VB_SECOND)

static atomic_uint firings;

static void count_firing(struct vb_timer *timer)
{
	(void)timer;
	firings++;
}

/* Returns once the service thread has fired every timer that is due. */
static void await_timers(void)
{
	static struct vb_timer marker = { .fire = count_firing };
	unsigned before = firings;

	vb_timer_arm(&marker, vb_now());
	WAIT_UNTIL(firings > before);
	firings--;
}

static void advance_to_a_timer(struct peer *parent, const void *argument)
{
	static struct vb_timer timer = { .fire = count_firing };

	(void)parent;
	(void)argument;
	open_device(0);
	vb_clock_stop();

	uint64_t start = vb_now();

	vb_timer_arm(&timer, start + HOUR);
	sleep_ms(QUIET_MS);
	assert_int_equal(vb_now(), start);
	vb_clock_advance(HOUR - 1);
	await_timers();
	assert_int_equal(firings, 0);
	vb_clock_advance(1);
	WAIT_UNTIL(firings == 1);
}

/* A clock stays stopped, so each test has a process of its own. */
TEST(a_timer_fires_when_the_clock_reaches_its_time)
{
	peer_join(peer_start(advance_to_a_timer, NULL));
}

static const struct link {
	const char *name;
} links[] = { { "auto" }, { "wire" } };

static void run_out_of_retries(struct peer *parent, const void *link)
{
	(void)parent;
	REQUIRE(!setenv("VERBENA_LINK", link, 1));

	struct endpoint *sender = ENDPOINT(), *absent = ENDPOINT();
	/* About 73 minutes for each attempt. */
	const uint8_t timeout = 30, retries = 2;
	const uint64_t attempt = UINT64_C(4096) << timeout;

	sender->attr.timeout = timeout;
	sender->attr.retry_cnt = retries;
	connect_to(sender, endpoint_address(absent));
	vb_clock_stop();
	post_op(sender, IBV_WR_SEND, 8);
	/* The wire starts counting when it first misses an ACK. */
	vb_clock_advance(VB_SECOND);
	await_timers();
	expect_no_completion(sender->send_cq);
	vb_clock_advance((retries + 1) * attempt - 10 * VB_SECOND);
	await_timers();
	expect_no_completion(sender->send_cq);
	expect_state(sender, IBV_QPS_RTS);
	vb_clock_advance(20 * VB_SECOND);
	expect_send(sender, IBV_WC_RETRY_EXC_ERR);
}

TEST_EACH(hours_of_retries_run_out_when_the_clock_says, links)
{
	peer_join(peer_start(run_out_of_retries, row->name));
}
