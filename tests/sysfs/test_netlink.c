/* RDMA netlink as a program sees it, without a library in between. */
#include <linux/netlink.h>
#include <poll.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/harness.h"

static struct {
	struct nlmsghdr header;
	union {
		int error;
		char attributes[4096];
	};
} reply;

static int ask(unsigned command, uint16_t flags, uint32_t device)
{
	const struct {
		struct nlmsghdr header;
		struct nlattr attribute;
		uint32_t device;
	} request = { { sizeof(request), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
			NLM_F_REQUEST | flags, 7, 0 },
		      { sizeof(struct nlattr) + sizeof(device), RDMA_NLDEV_ATTR_DEV_INDEX },
		      device };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);

	assert_int_equal(send(fd, &request, sizeof(request), 0), sizeof(request));
	return fd;
}

/* Returns the type of the next message, which must be waiting. */
static int take_reply(int fd)
{
	struct sockaddr_nl sender = { .nl_pid = 1 };

	assert_int_equal(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0), 1);

	ssize_t size = recvfrom(fd, &reply, sizeof(reply), 0, (struct sockaddr *)&sender,
				&(socklen_t){ sizeof(sender) });

	assert_int_equal(size, reply.header.nlmsg_len);
	assert_int_equal(reply.header.nlmsg_seq, 7);
	assert_int_equal(sender.nl_pid, 0);
	return reply.header.nlmsg_type;
}

TEST(the_index_of_the_verbs_names_the_same_device)
{
	struct ibv_device *device = ENDPOINT()->context->device;
	int fd = ask(RDMA_NLDEV_CMD_GET, NLM_F_ACK, ibv_get_device_index(device));

	assert_int_equal(take_reply(fd), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET));
	REQUIRE(memmem(&reply, reply.header.nlmsg_len, device->name, strlen(device->name) + 1));
	REQUIRE(take_reply(fd) == NLMSG_ERROR && !reply.error && !close(fd));
}

static const struct {
	const char *name;
	unsigned command;
	uint32_t device;
	int error;
} refusals[] = {
	{ "an_unknown_device", RDMA_NLDEV_CMD_GET, 99, EINVAL },
	{ "a_port_without_its_number", RDMA_NLDEV_CMD_PORT_GET, 0, EINVAL },
	{ "a_change", RDMA_NLDEV_CMD_DELLINK, 0, EOPNOTSUPP },
};

TEST_EACH(netlink_refuses, refusals)
{
	int fd = ask(row->command, 0, row->device);

	assert_int_equal(take_reply(fd), NLMSG_ERROR);
	assert_int_equal(reply.error, -row->error);
	REQUIRE(!close(fd));
}

TEST(a_dump_may_be_larger_than_the_socket)
{
	enum {
		PDS = 3000
	};
	static struct ibv_pd *pds[PDS];
	struct ibv_context *context = ENDPOINT()->context;
	int count = 0;

	for (int i = 0; i < PDS; i++)
		REQUIRE(pds[i] = ibv_alloc_pd(context));
	/* One that is given up must not get in the way. */
	REQUIRE(!close(ask(RDMA_NLDEV_CMD_RES_PD_GET, NLM_F_DUMP, 0)));

	int fd = ask(RDMA_NLDEV_CMD_RES_PD_GET, NLM_F_DUMP, 0);

	while (take_reply(fd) != NLMSG_DONE)
		count++;
	assert_int_equal(count, PDS + 1);
	REQUIRE(!close(fd));
	for (int i = 0; i < PDS; i++)
		REQUIRE(!ibv_dealloc_pd(pds[i]));
}

TEST(another_netlink_socket_is_left_alone)
{
	const struct nlmsghdr request = { .nlmsg_len = sizeof(request) };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK);

	REQUIRE(!close(ask(RDMA_NLDEV_CMD_GET, 0, 0)));
	REQUIRE(send(fd, &request, sizeof(request), 0) < 0 && errno == ECONNREFUSED && !close(fd));
}
