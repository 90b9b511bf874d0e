/*
 * A /dev/shm of 64 MiB, as Docker gives. The suite mounts its own, and only peers call verbs, so
 * each test starts a new fabric.
 */
#include "support/harness.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
	PAGE = 4096,
	GIBIBYTE = 1 << 30,
	MORE_THAN_FITS = 80 << 20,
	DEPTH = 255,
	REFUSED = 0,
	SUCCEEDED = 1,
};

static bool write_file(const char *path, const char *format, unsigned id)
{
	FILE *file = fopen(path, "w");

	return file && fprintf(file, format, id, id) > 0 && !fclose(file);
}

static bool enter_mount_namespace(void)
{
	unsigned user = geteuid(), group = getegid();

	return !unshare(CLONE_NEWNS) || (!unshare(CLONE_NEWUSER | CLONE_NEWNS) &&
					 write_file("/proc/self/setgroups", "deny", 0) &&
					 write_file("/proc/self/uid_map", "%u %u 1", user) &&
					 write_file("/proc/self/gid_map", "%u %u 1", group));
}

static void mount_small_shm(void)
{
	if (!enter_mount_namespace() || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("small", "/dev/shm", "tmpfs", 0, "size=64m"))
		skip();
	unsetenv("VERBENA_DIR");
	setenv("VERBENA_QUIET", "1", 1);
}

static void copy_from_end_to_start(struct peer *owner, const void *argument)
{
	struct endpoint *copier = ENDPOINT(.size = MORE_THAN_FITS);

	(void)argument;
	connect_peer(copier, owner);

	struct request read = make_request(copier, IBV_WR_RDMA_READ, MORE_THAN_FITS);

	read.wr.wr.rdma.remote_addr += GIBIBYTE - MORE_THAN_FITS;
	post(copier, read);
	expect_send(copier, IBV_WC_SUCCESS);
	post_op(copier, IBV_WR_RDMA_WRITE, MORE_THAN_FITS);
	expect_send(copier, IBV_WC_SUCCESS);
}

static void own_a_gibibyte(struct peer *parent, const void *argument)
{
	struct peer *copier = peer_start(copy_from_end_to_start, argument);
	uint8_t *memory = map_memory(GIBIBYTE, MAP_PRIVATE);

	(void)parent;
	fill_pattern(memory + GIBIBYTE - MORE_THAN_FITS, MORE_THAN_FITS, 1);
	connect_peer(ENDPOINT(.buffer = memory, .size = GIBIBYTE), copier);
	peer_join(copier);
	expect_pattern(memory, MORE_THAN_FITS, 1);
}

TEST(an_mr_of_a_gibibyte_works)
{
	mount_small_shm();
	peer_start(own_a_gibibyte, NULL);
}

static void fill_with_cqs(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();
	struct ibv_cq *largest = NULL;

	(void)parent;
	(void)argument;
	for (int entries = device_limits(a->context).max_cqe; entries; entries /= 2) {
		for (struct ibv_cq *cq; (cq = ibv_create_cq(a->context, entries, NULL, NULL, 0));) {
			own_cq(cq);
			largest = largest ? largest : cq;
		}
		assert_int_equal(errno, ENOMEM);
	}
	REQUIRE(largest);
	assert_int_equal(ibv_resize_cq(b->recv_cq, largest->cqe), ENOMEM);
	connect_pair(a, b);
	expect_delivery(a, b);
	release(largest);
	make_cq(b->context, 1 << 16);
}

TEST(running_out_of_room_is_refused_until_some_is_freed)
{
	mount_small_shm();
	peer_start(fill_with_cqs, NULL);
}

/* Ceph's messenger makes two CQs of 30,000 entries, and an SRQ of up to 32,768. */
static void make_large_queues(struct peer *parent, const void *argument)
{
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = make_pd(context);
	struct endpoint *a =
		ENDPOINT(.context = context, .pd = pd, .depth = 1024, .sges = 1,
			 .send_cq = make_cq(context, 30000), .recv_cq = make_cq(context, 30000),
			 .srq = make_srq(pd, 32768, 1));

	(void)argument;
	connect_to(a, endpoint_address(a));
	expect_delivery(a, a);
	peer_sync(parent);
	peer_linger(parent);
}

TEST(eight_processes_with_large_queues_leave_a_quarter_free)
{
	struct statvfs shm;

	mount_small_shm();
	for (int i = 0; i < 8; i++)
		peer_sync(peer_start(make_large_queues, NULL));
	REQUIRE(!statvfs("/dev/shm", &shm));
	assert_in_range(shm.f_bfree, shm.f_blocks / 4, shm.f_blocks);
}

/* Ends the peer if the object was refused. */
static void *unless_refused(struct peer *parent, void *object)
{
	if (object)
		return object;
	assert_int_equal(errno, ENOMEM);
	peer_tell(parent, REFUSED);
	_exit(EXIT_SUCCESS);
}

/* Whatever was granted is then used to its last entry. */
static void create_and_use(struct peer *parent, const void *argument)
{
	static uint8_t buffer[PAGE];
	struct ibv_device **devices = unless_refused(parent, ibv_get_device_list(NULL));
	struct ibv_context *context = unless_refused(parent, ibv_open_device(devices[0]));
	struct endpoint self = { .context = context, .buffer = buffer, .attr = default_attributes };

	(void)argument;
	self.pd = unless_refused(parent, ibv_alloc_pd(context));
	self.mr = unless_refused(parent, ibv_reg_mr(self.pd, buffer, PAGE, FULL_ACCESS));
	self.channel = unless_refused(parent, ibv_create_comp_channel(context));
	self.send_cq = unless_refused(parent, ibv_create_cq(context, DEPTH, NULL, NULL, 0));
	self.recv_cq = unless_refused(parent, ibv_create_cq(context, DEPTH, NULL, self.channel, 0));

	struct ibv_qp_init_attr init = { .send_cq = self.send_cq,
					 .recv_cq = self.recv_cq,
					 .cap = { DEPTH, DEPTH, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC };

	self.qp = unless_refused(parent, ibv_create_qp(self.pd, &init));
	connect_to(&self, endpoint_address(&self));
	for (int i = 0; i <= DEPTH; i++) {
		post_receive(&self, PAGE);
		post_op(&self, IBV_WR_SEND, PAGE);
		expect_send(&self, IBV_WC_SUCCESS);
		expect_receive(&self, IBV_WC_SUCCESS);
	}
	peer_tell(parent, SUCCEEDED);
}

static int close_file(void *file)
{
	return fclose(file);
}

TEST(with_any_amount_of_room_a_verb_works_or_gives_enomem)
{
	mount_small_shm();

	int ballast = fileno(defer(close_file, fopen("/dev/shm/ballast", "w")));
	struct statvfs shm;
	size_t pages = 0;

	REQUIRE(!fstatvfs(ballast, &shm));
	REQUIRE(!posix_fallocate(ballast, 0, (off_t)(shm.f_bfree * shm.f_bsize)));
	for (uint64_t result = REFUSED; result == REFUSED; pages++) {
		note_case("%zu pages free", pages);
		REQUIRE(!ftruncate(ballast, (off_t)((shm.f_bfree - pages) * shm.f_bsize)));

		struct peer *user = peer_start(create_and_use, NULL);

		result = peer_hear(user);
		peer_join(user);
	}
	REQUIRE(pages > 1);
}
