/* When a process lacks the means to carry a request, its peer is not blamed. */
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/listen.h"

static struct rlimit usual;

static int lift_limit(void *unused)
{
	(void)unused;
	return setrlimit(RLIMIT_AS, &usual);
}

/* What is mapped stays, and the stack has room to grow. No arena fits. */
static void limit_address_space(void)
{
	FILE *statm = fopen("/proc/self/statm", "re");
	char text[64];

	REQUIRE(statm && fgets(text, sizeof(text), statm) && !fclose(statm));
	REQUIRE(!getrlimit(RLIMIT_AS, &usual));
	defer(lift_limit, &usual);

	rlim_t size = strtoull(text, NULL, 10) * (rlim_t)getpagesize() + (256 << 10);

	REQUIRE(!setrlimit(RLIMIT_AS, &(struct rlimit){ size, usual.rlim_max }));
}

static void receive_one(struct peer *parent, const void *unused)
{
	struct endpoint *endpoint = ENDPOINT();

	(void)unused;
	move_to(endpoint, IBV_QPS_INIT);
	post_receive(endpoint, 8);
	connect_peer(endpoint, parent);
	peer_linger(parent);
}

/* In a process of its own, which has never mapped an arena in the receiver's slot. */
static void send_while_short(struct peer *parent, const void *argument)
{
	bool recovers = *(const bool *)argument;
	struct peer *receiver = peer_start(receive_one, NULL);
	struct endpoint *endpoint = ENDPOINT();

	(void)parent;
	start_listening();
	if (!recovers)
		give_up_quickly(endpoint);
	limit_address_space();
	connect_peer(endpoint, receiver);
	post_op(endpoint, IBV_WR_SEND, 8);
	expect_line("pid %d (*): requests are held up, * cannot map the queues of another context: "
		    "it is out of address space or memory; raise ulimit -v, now * KiB",
		    getpid());
	if (recovers) {
		lift_limit(NULL);
		expect_send(endpoint, IBV_WC_SUCCESS);
	} else {
		expect_send(endpoint, IBV_WC_RETRY_EXC_ERR);
		expect_line("QP *: RETRY_EXC_ERR on SEND *: this process cannot map *ulimit -v*");
	}
	peer_join(receiver);
}

TEST(a_request_waits_while_its_peer_cannot_be_mapped)
{
	peer_join(peer_start(send_while_short, &(bool){ true }));
}

TEST(a_shortage_that_lasts_is_named_as_the_cause)
{
	peer_join(peer_start(send_while_short, &(bool){ false }));
}

int main(int argc, char **argv)
{
	return run_suite(argc, argv);
}
