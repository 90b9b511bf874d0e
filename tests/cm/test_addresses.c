/* Ports, address families, and which addresses can be bound and reached. */
#include "cm/cm.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* From the range for documentation, and used only inside a namespace made here. */
#define OUR_ADDRESS "198.51.100.1"
#define NOBODYS_ADDRESS "203.0.113.1"

static struct rdma_cm_id *with_flag(int option, int value)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	expect_ok(set_flag(id, option, value));
	return id;
}

TEST(only_a_specific_address_binds_to_a_device)
{
	struct rdma_cm_id *any = listen_on(RDMA_PS_TCP, "0.0.0.0");
	struct rdma_cm_id *specific = listen_on(RDMA_PS_TCP, local_host());

	assert_null(any->verbs);
	assert_non_null(specific->verbs);
	assert_int_not_equal(port_of(any), 0);
	assert_int_not_equal(port_of(any), port_of(specific));
}

TEST(listening_unbound_takes_a_port)
{
	struct rdma_cm_id *listener = make_id(RDMA_PS_TCP);

	expect_ok(rdma_listen(listener, 0));
	expect_service(listener, local_host());
}

TEST(a_port_is_in_use_until_its_id_is_destroyed)
{
	struct rdma_cm_id *holder = make_id(RDMA_PS_TCP), *other = make_id(RDMA_PS_TCP);

	expect_ok(try_bind(holder, local_host(), 0));

	uint16_t port = port_of(holder);

	expect_errno(try_bind(other, local_host(), port), EADDRINUSE);
	expect_errno(try_bind(other, "0.0.0.0", port), EADDRINUSE);
	expect_ok(try_bind(make_id(RDMA_PS_UDP), local_host(), port));
	release(holder);
	expect_ok(try_bind(other, "0.0.0.0", port));
	expect_errno(try_bind(make_id(RDMA_PS_TCP), local_host(), port), EADDRINUSE);
}

TEST(a_clients_port_is_in_use)
{
	struct connection c = established();

	expect_errno(try_bind(make_id(RDMA_PS_TCP), local_host(), port_of(c.client.id)),
		     EADDRINUSE);
}

TEST(a_client_keeps_the_source_that_it_bound)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	expect_ok(try_bind(id, "0.0.0.0", 0));

	uint16_t port = port_of(id);

	resolve(id, local_host(), port_of(listener));
	add_qp(id);
	expect_ok(rdma_connect(id, NULL));
	expect_address(rdma_get_peer_addr(next_request(listener).cm.id), ip(local_host(), port));
}

TEST(reuseaddr_shares_a_port_among_those_who_ask_and_do_not_listen)
{
	struct rdma_cm_id *first = with_flag(RDMA_OPTION_ID_REUSEADDR, 1);
	struct rdma_cm_id *second = with_flag(RDMA_OPTION_ID_REUSEADDR, 1);

	expect_ok(try_bind(first, local_host(), 0));

	uint16_t port = port_of(first);

	expect_ok(try_bind(second, local_host(), port));
	expect_errno(try_bind(make_id(RDMA_PS_TCP), local_host(), port), EADDRINUSE);
	expect_errno(rdma_listen(first, 0), EADDRINUSE);
	release(second);
	expect_ok(rdma_listen(first, 0));
	expect_errno(try_bind(with_flag(RDMA_OPTION_ID_REUSEADDR, 1), local_host(), port),
		     EADDRINUSE);
	expect_service(first, local_host());
}

TEST(an_unknown_family_is_refused)
{
	union ip address = { .v6.sin6_family = AF_UNIX };

	assert_int_equal(rdma_bind_addr(make_id(RDMA_PS_TCP), &address.any), -1);
	assert_int_equal(rdma_resolve_addr(make_id(RDMA_PS_TCP), NULL, &address.any, RESOLVE_MS),
			 -1);
}

TEST(loopback_addresses_have_ports_of_their_own)
{
	struct rdma_cm_id *one = listen_on(RDMA_PS_TCP, "127.0.0.1"), *two = make_id(RDMA_PS_TCP);

	expect_ok(try_bind(two, "127.0.0.2", port_of(one)));
	expect_ok(rdma_listen(two, 0));
	expect_service(two, "127.0.0.2");
	expect_service(one, "127.0.0.1");
	expect_rejection(start_connecting("127.0.0.3", port_of(one), NULL).id, REASON_NO_LISTENER);
}

TEST(connecting_to_the_wildcard_reaches_loopback)
{
	expect_service(listen_on(RDMA_PS_TCP, "0.0.0.0"), "0.0.0.0");
}

TEST(ipv6_loopback_connects)
{
	struct connection c = expect_service(listen_on(RDMA_PS_TCP, "::1"), "::1");

	expect_address(rdma_get_local_addr(c.server.id), ip("::1", port_of(c.listener)));
	expect_address(rdma_get_peer_addr(c.server.id), ip("::1", port_of(c.client.id)));
}

TEST(the_ipv6_wildcard_serves_both_families)
{
	struct rdma_cm_id *listener = with_flag(RDMA_OPTION_ID_AFONLY, 0);

	expect_ok(try_bind(listener, "::", 0));
	expect_ok(rdma_listen(listener, 0));
	expect_errno(try_bind(make_id(RDMA_PS_TCP), "0.0.0.0", port_of(listener)), EADDRINUSE);
	expect_service(listener, local_host());
	expect_service(listener, "::1");
}

TEST(afonly_leaves_the_port_to_the_other_family)
{
	struct rdma_cm_id *v6 = with_flag(RDMA_OPTION_ID_AFONLY, 1), *v4 = make_id(RDMA_PS_TCP);

	expect_ok(try_bind(v6, "::", 0));
	expect_ok(rdma_listen(v6, 0));
	expect_rejection(start_connecting(local_host(), port_of(v6), NULL).id, REASON_NO_LISTENER);
	expect_ok(try_bind(v4, "0.0.0.0", port_of(v6)));
	expect_ok(rdma_listen(v4, 0));
	expect_service(v4, local_host());
	expect_service(v6, "::1");
}

static bool write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

/* Keeps the user id, which the fabric's files are checked against. */
static bool enter_network_namespace(void)
{
	char map[32];

	(void)snprintf(map, sizeof(map), "%u %u 1", geteuid(), geteuid());
	return !unshare(CLONE_NEWUSER | CLONE_NEWNET) && write_file("/proc/self/uid_map", map);
}

static void configure_interface(const char *name, unsigned long request, struct ifreq settings)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	(void)snprintf(settings.ifr_name, sizeof(settings.ifr_name), "%s", name);
	REQUIRE(fd >= 0);
	expect_ok(ioctl(fd, request, &settings));
	close(fd);
}

static void add_our_address(void)
{
	configure_interface("lo:1", SIOCSIFADDR,
			    (struct ifreq){ .ifr_addr = ip(OUR_ADDRESS, 0).any });
}

static void every_local_address_is_served(void)
{
	add_our_address();
	expect_service(listen_on(RDMA_PS_TCP, OUR_ADDRESS), OUR_ADDRESS);
	expect_service(listen_on(RDMA_PS_TCP, "0.0.0.0"), OUR_ADDRESS);
}

static void an_address_can_be_bound_once_it_is_ours(void)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	expect_errno(try_bind(id, OUR_ADDRESS, 0), EADDRNOTAVAIL);
	add_our_address();
	expect_ok(try_bind(id, OUR_ADDRESS, 0));
}

static void an_unreachable_address_is_an_error_event(void)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	expect_ok(try_resolve(id, NOBODYS_ADDRESS, 7000));
	REQUIRE(expect_cm_event(id->channel, RDMA_CM_EVENT_ADDR_ERROR).cm.status < 0);
	expect_errno(rdma_resolve_route(id, RESOLVE_MS), EINVAL);
}

static void an_unreachable_address_fails_a_synchronous_call(void)
{
	struct rdma_cm_id *id;

	expect_ok(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	expect_errno(try_resolve(own_id(id), NOBODYS_ADDRESS, 7000), EHOSTUNREACH);
}

#define ISOLATED(body)      \
	{                   \
#body, body \
	}

static const struct isolated {
	const char *name;
	void (*body)(void);
} isolated[] = {
	ISOLATED(every_local_address_is_served),
	ISOLATED(an_address_can_be_bound_once_it_is_ours),
	ISOLATED(an_unreachable_address_is_an_error_event),
	ISOLATED(an_unreachable_address_fails_a_synchronous_call),
};

static void run_isolated(struct peer *parent, const void *row)
{
	bool entered = enter_network_namespace();

	peer_tell(parent, entered);
	if (!entered)
		return;
	configure_interface("lo", SIOCSIFFLAGS, (struct ifreq){ .ifr_flags = IFF_UP });
	((const struct isolated *)row)->body();
}

TEST_EACH(in_a_network_namespace, isolated)
{
	if (!peer_hear(peer_start(run_isolated, row)))
		skip();
}
