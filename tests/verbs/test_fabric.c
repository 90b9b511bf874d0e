/*
 * A fabric is private, needs no privilege and cleans up after itself. Settings are read at the
 * first verb, so only peers call verbs here, each test's in a directory of their own.
 */
#include "verbs/pair.h"

#include <dirent.h>
#include <ftw.h>
#include <grp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
	NOBODY = 65534
};

static char place[64], fabric[128];

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	(void)status;
	(void)kind;
	(void)walk;
	return remove(path);
}

static int remove_tree(void *path)
{
	return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) ? errno : 0;
}

static void use_a_new_place(void)
{
	(void)snprintf(place, sizeof(place), "/tmp/verbena-test-XXXXXX");
	defer(remove_tree, mkdtemp(place));
	(void)snprintf(fabric, sizeof(fabric), "%s/one", place);
	setenv("VERBENA_DIR", place, 1);
	setenv("VERBENA_FABRIC", "one", 1);
}

static void talk_to_itself(struct peer *parent, const void *argument)
{
	struct pair pair = PAIR();

	(void)argument;
	expect_delivery(pair.a, pair.b);
	peer_sync(parent);
	peer_linger(parent);
	assert_int_equal(release_all(), 0);
	exit(EXIT_SUCCESS);
}

static struct peer *start_user(void)
{
	struct peer *user = peer_start(talk_to_itself, NULL);

	peer_sync(user);
	return user;
}

static bool fabric_exists(void)
{
	return access(fabric, F_OK) == 0;
}

TEST(the_directory_is_private_whatever_the_umask)
{
	mode_t usual = umask(0);
	struct stat status;

	use_a_new_place();
	start_user();
	umask(usual);
	REQUIRE(lstat(fabric, &status) == 0);
	assert_int_equal(status.st_mode, S_IFDIR | 0700);
	assert_int_equal(status.st_uid, geteuid());
}

static void find_no_usable_device(struct peer *parent, const void *argument)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	(void)parent;
	(void)argument;
	REQUIRE(!devices || !devices[0] || !ibv_open_device(devices[0]));
}

TEST(a_directory_that_others_can_enter_is_refused)
{
	use_a_new_place();
	REQUIRE(mkdir(fabric, 0700) == 0 && chmod(fabric, 0750) == 0);
	peer_join(peer_start(find_no_usable_device, NULL));
	assert_int_equal(rmdir(fabric), 0);
}

TEST(the_last_user_cleans_up)
{
	use_a_new_place();

	struct peer *first = start_user(), *last = start_user();

	peer_join(first);
	assert_true(fabric_exists());
	peer_join(last);
	assert_false(fabric_exists());
}

TEST(the_last_user_cleans_up_after_one_that_was_killed)
{
	use_a_new_place();

	struct peer *victim = start_user(), *last = start_user();

	peer_kill(victim);
	peer_join(last);
	assert_false(fabric_exists());
}

TEST(the_next_user_cleans_up_if_the_last_was_killed)
{
	use_a_new_place();
	peer_kill(start_user());
	peer_join(start_user());
	assert_false(fabric_exists());
}

static void be_written_to(struct peer *parent, const void *argument)
{
	struct endpoint *b = ENDPOINT(.buffer = heap_memory(10000), .size = 10000);

	(void)argument;
	connect_peer(b, parent);
	peer_linger(parent);
	expect_pattern(b->buffer, b->size, 1);
}

static void write_to_a_new_peer(void)
{
	struct peer *target = peer_start(be_written_to, NULL);
	struct endpoint *a = ENDPOINT();

	connect_peer(a, target);
	fill_pattern(a->buffer, 10000, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 10000);
	expect_send(a, IBV_WC_SUCCESS);
}

static void work_without_privilege(struct peer *parent, const void *argument)
{
	(void)parent;
	(void)argument;
	if (geteuid() == 0) {
		REQUIRE(chown(place, NOBODY, NOBODY) == 0);
		REQUIRE(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
		/* As it would be had that user started the program. */
		prctl(PR_SET_DUMPABLE, 1);
	}
	REQUIRE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }) == 0);
	write_to_a_new_peer();
}

TEST(an_ordinary_user_who_may_lock_no_memory_can_do_rdma)
{
	use_a_new_place();
	peer_join(peer_start(work_without_privilege, NULL));
}

static int count_ip_sockets(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	int count = 0;

	REQUIRE(descriptors);
	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		int domain = AF_UNSPEC;
		socklen_t size = sizeof(domain);

		getsockopt((int)strtol(entry->d_name, NULL, 10), SOL_SOCKET, SO_DOMAIN, &domain,
			   &size);
		count += domain == AF_INET || domain == AF_INET6 || domain == AF_PACKET;
	}
	closedir(descriptors);
	return count;
}

static void work_without_ip(struct peer *parent, const void *argument)
{
	int inherited = count_ip_sockets();

	(void)parent;
	(void)argument;
	write_to_a_new_peer();
	assert_int_equal(count_ip_sockets(), inherited);
}

TEST(no_ip_socket_is_opened)
{
	use_a_new_place();
	peer_join(peer_start(work_without_ip, NULL));
}

static void show_address(struct peer *parent, const void *argument)
{
	struct endpoint *b = ENDPOINT();
	struct address address = endpoint_address(b);

	(void)argument;
	connect_to(b, address);
	peer_send(parent, &address, sizeof(address));
	peer_linger(parent);
	expect_filled(b->buffer, b->size, 0);
}

static void write_from_another_fabric(struct peer *parent, const void *address)
{
	(void)parent;
	setenv("VERBENA_FABRIC", "two", 1);

	struct endpoint *a = ENDPOINT();

	give_up_quickly(a);
	connect_to(a, *(const struct address *)address);
	memset(a->buffer, 0xff, 8);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	/* Which error it is depends on whether that QP number means something here. */
	assert_int_not_equal(next_completion(a->send_cq).status, IBV_WC_SUCCESS);
}

TEST(another_fabric_is_out_of_reach)
{
	struct address address;

	use_a_new_place();
	peer_receive(peer_start(show_address, NULL), &address, sizeof(address));
	peer_join(peer_start(write_from_another_fabric, &address));
}
